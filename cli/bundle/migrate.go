package bundle

import (
	"maps"
	"slices"
	"strings"

	"github.com/juju/charm/v12"

	"coven/cli/bundle/charmed"
	"coven/shared/catalog"
	"coven/shared/suggest"
)

// migrator translates a bundle that was written for Charmed Kubernetes.
type migrator struct {
	report  *report
	origins *origins
	data    *charm.BundleData
}

// migrate rewrites the applications of Charmed Kubernetes as Coven's, so that
// the later steps check them like any other. It returns nil if there are none.
//
// Those whose job is built in stay in data, as other units may be placed beside
// theirs, but get into neither the spec nor the machines.
func (m migrator) migrate() *charmed.Report {
	apps := m.toTranslate()
	t, ok := charmed.Translate(apps)
	if !ok {
		return nil
	}
	for _, f := range t.Faults {
		m.report.fault(m.locate(f.At), "%s: %v", f.At, f.Err)
	}
	t.Report.NeedlessRelations = m.migrateRelations()

	// The rewriting below erases the places that the settings come from.
	from := make([]position, len(t.Settings))
	for i, s := range t.Settings {
		from[i] = m.locate(s.From)
	}
	for _, a := range apps {
		if c, ok := charmed.ByName(a.Charm); ok {
			m.replaceCharm(m.data.Applications[a.Name], m.origins.applications[a.Name], c)
		}
		if c, _ := catalog.ByName(charmName(m.data.Applications[a.Name].Charm)); c.Role == catalog.Master {
			m.addUnits(m.data.Applications[a.Name], t.Masters)
		}
	}
	for i, s := range t.Settings {
		app := m.data.Applications[s.App]
		if app.Options == nil {
			app.Options = map[string]any{}
		}
		app.Options[s.Option], m.origins.applications[s.App].options[s.Option] = s.Value, from[i]
	}
	return &t.Report
}

func (m migrator) toTranslate() (apps []charmed.Application) {
	for _, name := range slices.Sorted(maps.Keys(m.data.Applications)) {
		app := m.data.Applications[name]
		a := charmed.Application{Name: name, Charm: charmName(app.Charm), Channel: app.Channel, Units: app.NumUnits}
		for _, option := range slices.Sorted(maps.Keys(m.origins.applications[name].options)) {
			text, set := app.Options[option].(string)
			a.Options = append(a.Options, charmed.Value{Name: option, Text: text, Set: set})
		}
		apps = append(apps, a)
	}
	return apps
}

// locate finds an option, or its application if the bundle leaves it to the default.
func (m migrator) locate(p charmed.Place) position {
	origin := m.origins.applications[p.App]
	if at, ok := origin.options[p.Option]; ok && p.Option != "" {
		return at
	}
	return origin.at
}

func (m migrator) replaceCharm(app *charm.ApplicationSpec, origin *applicationOrigin, c charmed.Charm) {
	for _, f := range origin.endpoints {
		// Bindings have no effect, so report only a likely typo. Another name may be from another release of the charm.
		if _, near := suggest.Nearest(f.key, c.Endpoints()); near {
			checkEndpoint(m.report, f.at, c.Name, f.key, c.Endpoints())
		}
	}
	app.Options, origin.endpoints = nil, nil
	clear(origin.options)
	if !c.BuiltIn() {
		app.Charm = catalog.ForRole(c.Role).Name
		return
	}
	app.Charm, origin.builtIn = placeholderCharm, true
	for i, entry := range app.To {
		// A unit that is not made needs no container.
		if p, err := charm.ParsePlacement(entry); err == nil && p.ContainerType != "" {
			app.To[i] = strings.TrimPrefix(entry, p.ContainerType+":")
		}
	}
}

// addUnits raises an application's count. The added units get new machines, and do not repeat the last placement.
func (m migrator) addUnits(app *charm.ApplicationSpec, count int) {
	if count <= app.NumUnits {
		return
	}
	if len(app.To) > 0 && len(app.To) <= app.NumUnits {
		to := make([]string, app.NumUnits+1)
		for i := range to {
			entry := &app.To[min(i, len(app.To)-1)]
			to[i], m.origins.entries[&to[i]] = *entry, m.origins.entries[entry]
		}
		to[app.NumUnits] = newMachine
		app.To = to
	}
	app.NumUnits = count
}

// migrateRelations checks the relations of Charmed Kubernetes' applications, and
// leaves only kube-control of them in data. It counts the others.
func (m migrator) migrateRelations() (needless int) {
	m.data.Relations = slices.DeleteFunc(m.data.Relations, func(pair []string) bool {
		a, foreignA := charmedEnd(m.data, pair[0])
		b, foreignB := charmedEnd(m.data, pair[1])
		// Later steps never see a built-in application, so its relations are checked here.
		if !foreignA && !foreignB || isCephDev(m.data, pair[0]) && b.Charm.Role != "" || isCephDev(m.data, pair[1]) && a.Charm.Role != "" {
			return false
		}
		if a.Charm.Name == "" && !isCephDev(m.data, pair[0]) || b.Charm.Name == "" && !isCephDev(m.data, pair[1]) {
			// One application is missing or has a refused charm. A refused charm is reported elsewhere.
			checkApplication(m.report, m.origins, m.data, &pair[0])
			checkApplication(m.report, m.origins, m.data, &pair[1])
			return true
		}
		okA, okB := m.checkCharmedEnd(&pair[0], a), m.checkCharmedEnd(&pair[1], b)
		if !okA || !okB {
			return true
		}
		link := charmed.Relate(a, b)
		switch link {
		case charmed.Unfit:
			m.report.fault(m.origins.entries[&pair[0]], "cannot relate %s to %s: neither provides what the other requires; correct or remove the relation", pair[0], pair[1])
		case charmed.Needless:
			needless++
		}
		return link != charmed.Kept
	})
	return needless
}

// isCephDev finds the end of a relation that has no counterpart in Charmed
// Kubernetes, and so is checked as Coven's own.
func isCephDev(data *charm.BundleData, entry string) bool {
	name, _, _ := strings.Cut(entry, ":")
	app := data.Applications[name]
	return app != nil && charmName(app.Charm) == catalog.ForRole(catalog.Ceph).Name
}

// charmedEnd reads one end of a relation, and reports whether its charm is of
// Charmed Kubernetes. One of Coven's stands for the charm that it replaces, so
// that a bundle can move over one application at a time.
func charmedEnd(data *charm.BundleData, entry string) (charmed.End, bool) {
	name, endpoint, _ := strings.Cut(entry, ":")
	app := data.Applications[name]
	if app == nil {
		return charmed.End{}, false
	}
	c, foreign := charmed.ByName(charmName(app.Charm))
	if own, ok := catalog.ByName(charmName(app.Charm)); ok {
		c, _ = charmed.Counterpart(own.Role)
	}
	return charmed.End{Charm: c, Endpoint: endpoint}, foreign
}

func (m migrator) checkCharmedEnd(entry *string, e charmed.End) bool {
	return !strings.Contains(*entry, ":") || e.Charm.Name == "" || checkEndpoint(m.report, m.origins.entries[entry], e.Charm.Name, e.Endpoint, e.Charm.Endpoints())
}
