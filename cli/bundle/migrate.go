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

// migrate rewrites the applications of Charmed Kubernetes as Coven's, so that
// the later steps check them like any other. It returns nil if there are none.
//
// Those whose job is built in stay in data, as other units may be placed beside
// theirs, but get into neither the spec nor the machines.
func (r *reader) migrate(data *charm.BundleData) *charmed.Report {
	apps := r.toTranslate(data)
	t, ok := charmed.Translate(apps)
	if !ok {
		return nil
	}
	for _, f := range t.Faults {
		r.fault(r.locate(f.At), "%s: %v", f.At, f.Err)
	}
	t.Report.NeedlessRelations = r.migrateRelations(data)

	// The rewriting below erases the places that the settings come from.
	from := make([]position, len(t.Settings))
	for i, s := range t.Settings {
		from[i] = r.locate(s.From)
	}
	for _, a := range apps {
		if c, ok := charmed.ByName(a.Charm); ok {
			r.replaceCharm(data.Applications[a.Name], r.origins.applications[a.Name], c)
		}
		if c, _ := catalog.ByName(charmName(data.Applications[a.Name].Charm)); c.Role == catalog.Master {
			r.grow(data.Applications[a.Name], t.Masters)
		}
	}
	for i, s := range t.Settings {
		app := data.Applications[s.App]
		if app.Options == nil {
			app.Options = map[string]any{}
		}
		app.Options[s.Option], r.origins.applications[s.App].options[s.Option] = s.Value, from[i]
	}
	return &t.Report
}

func (r *reader) toTranslate(data *charm.BundleData) (apps []charmed.Application) {
	for _, name := range slices.Sorted(maps.Keys(data.Applications)) {
		app := data.Applications[name]
		a := charmed.Application{Name: name, Charm: charmName(app.Charm), Channel: app.Channel, Units: app.NumUnits}
		for _, option := range slices.Sorted(maps.Keys(r.origins.applications[name].options)) {
			text, set := app.Options[option].(string)
			a.Options = append(a.Options, charmed.Value{Name: option, Text: text, Set: set})
		}
		apps = append(apps, a)
	}
	return apps
}

// locate finds an option, or its application if the bundle leaves it to the default.
func (r *reader) locate(p charmed.Place) position {
	origin := r.origins.applications[p.App]
	if at, ok := origin.options[p.Option]; ok && p.Option != "" {
		return at
	}
	return origin.at
}

func (r *reader) replaceCharm(app *charm.ApplicationSpec, origin *applicationOrigin, c charmed.Charm) {
	for _, f := range origin.endpoints {
		// A binding has no effect, so one for an endpoint of another release may pass.
		if _, near := suggest.Nearest(f.key, c.Endpoints()); near {
			r.checkEndpoint(f.at, c.Name, f.key, c.Endpoints())
		}
	}
	app.Options, origin.endpoints = nil, nil
	clear(origin.options)
	if !c.BuiltIn() {
		app.Charm = catalog.ForRole(c.Role).Name
		return
	}
	app.Charm, origin.builtIn = standIn, true
	for i, entry := range app.To {
		// A unit that is not made needs no container.
		if p, err := charm.ParsePlacement(entry); err == nil && p.ContainerType != "" {
			app.To[i] = strings.TrimPrefix(entry, p.ContainerType+":")
		}
	}
}

// grow adds units on new machines, where they would else repeat the last placement.
func (r *reader) grow(app *charm.ApplicationSpec, count int) {
	if count <= app.NumUnits {
		return
	}
	if len(app.To) > 0 && len(app.To) <= app.NumUnits {
		to := make([]string, app.NumUnits+1)
		for i := range to {
			entry := &app.To[min(i, len(app.To)-1)]
			to[i], r.origins.entries[&to[i]] = *entry, r.origins.entries[entry]
		}
		to[app.NumUnits] = newMachine
		app.To = to
	}
	app.NumUnits = count
}

// migrateRelations checks the relations of Charmed Kubernetes' applications, and
// leaves only kube-control of them in data. It counts the others.
func (r *reader) migrateRelations(data *charm.BundleData) (needless int) {
	data.Relations = slices.DeleteFunc(data.Relations, func(pair []string) bool {
		a, foreignA := charmedEnd(data, pair[0])
		b, foreignB := charmedEnd(data, pair[1])
		// A built-in application gets no further, so its relations are judged here.
		if !foreignA && !foreignB || isCephDev(data, pair[0]) && b.Charm.Role != "" || isCephDev(data, pair[1]) && a.Charm.Role != "" {
			return false
		}
		if a.Charm.Name == "" && !isCephDev(data, pair[0]) || b.Charm.Name == "" && !isCephDev(data, pair[1]) {
			// The other application is missing or refused, and only the first is news.
			r.checkApplication(&pair[0], data)
			r.checkApplication(&pair[1], data)
			return true
		}
		okA, okB := r.checkCharmedEnd(&pair[0], a), r.checkCharmedEnd(&pair[1], b)
		if !okA || !okB {
			return true
		}
		link := charmed.Relate(a, b)
		switch link {
		case charmed.Unfit:
			r.fault(r.origins.entries[&pair[0]], "cannot relate %s to %s: neither provides what the other requires; correct or remove the relation", pair[0], pair[1])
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

func (r *reader) checkCharmedEnd(entry *string, e charmed.End) bool {
	return !strings.Contains(*entry, ":") || e.Charm.Name == "" || r.checkEndpoint(r.origins.entries[entry], e.Charm.Name, e.Endpoint, e.Charm.Endpoints())
}
