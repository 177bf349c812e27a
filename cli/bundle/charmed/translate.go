package charmed

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"coven/shared/catalog"
)

// Application is an application of a merged bundle.
type Application struct {
	Name string
	// Charm is the name of its charm, and Channel that charm's channel.
	Charm, Channel string
	Units          int
	Options        []Value
}

// Value is an option that a bundle names.
type Value struct {
	Name, Text string
	// Set is false for an option with no value, which keeps its default.
	Set bool
}

func (a Application) value(name string) (string, bool) {
	i := slices.IndexFunc(a.Options, func(v Value) bool { return v.Name == name && v.Set })
	if i < 0 {
		return "", false
	}
	return a.Options[i].Text, true
}

// Place is an application, or one of its options.
type Place struct{ App, Option string }

func (p Place) String() string {
	if p.Option == "" {
		return "application " + p.App
	}
	return fmt.Sprintf("option %s of %s", p.Option, p.App)
}

// Setting is the value that one of Coven's options gets.
type Setting struct {
	Place
	Value string
	// From is where the bundle asks for it.
	From Place
}

// Fault is something that Coven cannot honour. The error gives cause and fix.
type Fault struct {
	At  Place
	Err error
}

// Translation is a bundle's applications, as Coven's.
type Translation struct {
	// Settings are all the options of the applications that stay.
	Settings []Setting
	// Masters is the number of units that the control plane needs.
	Masters int
	Faults  []Fault
	Report  Report
}

// member is an application with its charms.
type member struct {
	Application
	// from is the zero Charm if the application is Coven's own already.
	from Charm
	// to is the zero Charm if its job is built in.
	to catalog.Charm
}

type translator struct {
	Translation
	members []member
	// network is the application that provides the pod network, if one does.
	network string
}

// Translate maps applications to Coven's. It passes over those with unknown
// charms, and returns false if none is of Charmed Kubernetes.
func Translate(apps []Application) (Translation, bool) { return translate(apps, catalog.ForRole) }

func translate(apps []Application, charmFor func(catalog.Role) catalog.Charm) (Translation, bool) {
	var t translator
	var foreign []member
	for _, app := range apps {
		if from, ok := ByName(app.Charm); ok {
			m := member{Application: app, from: from, to: charmFor(from.Role)}
			t.members, foreign = append(t.members, m), append(foreign, m)
		} else if own, ok := catalog.ByName(app.Charm); ok {
			t.members = append(t.members, member{Application: app, to: charmFor(own.Role)})
			t.keepOptions(app)
		}
	}
	if len(foreign) == 0 {
		return Translation{}, false
	}
	t.findNetwork()
	t.Masters = t.countMasters()
	for _, m := range t.members {
		t.describe(m)
	}
	for _, m := range foreign {
		t.mapOptions(m)
	}
	// Defaults come last, as they yield to any value that the bundle sets.
	for _, m := range foreign {
		t.mapDefaults(m)
	}
	slices.SortStableFunc(t.Report.Options, func(a, b OptionOutcome) int { return strings.Compare(a.App, b.App) })
	return t.Translation, true
}

func (t *translator) fault(at Place, format string, args ...any) {
	t.Faults = append(t.Faults, Fault{At: at, Err: fmt.Errorf(format, args...)})
}

func (t *translator) keepOptions(app Application) {
	for _, v := range app.Options {
		if at := (Place{app.Name, v.Name}); v.Set {
			t.Settings = append(t.Settings, Setting{Place: at, Value: v.Text, From: at})
		}
	}
}

func (t *translator) findNetwork() {
	for _, m := range t.members {
		switch {
		case m.from.job != podNetwork:
		case t.network != "":
			t.fault(Place{App: m.Name}, "Coven has one pod network, and %s is another; remove one of the two", t.network)
		default:
			t.network = m.Name
		}
	}
}

// countMasters keeps at least as many API servers and etcd members as the bundle had. Every
// master runs both, so the count must be odd: two etcd members cannot survive the loss of one.
func (t *translator) countMasters() int {
	i := slices.IndexFunc(t.members, func(m member) bool { return m.to.Role == catalog.Master })
	if i < 0 || t.members[i].Units == 0 {
		return 0
	}
	count, chosen := t.members[i].Units, t.members[i].from.Name == ""
	for _, m := range t.members {
		if m.from.job == datastore {
			count, chosen = max(count, m.Units), false
		}
	}
	if count%2 == 0 && !chosen {
		count++
	}
	return count
}

// describe reports what becomes of an application, its options apart.
func (t *translator) describe(m member) {
	var becomes string
	switch {
	case m.to.Role == catalog.Master && t.Masters > m.Units:
		becomes = fmt.Sprintf("%s, %d units: etcd needs that many to tolerate %s", m.to.Name, t.Masters, plural((t.Masters-1)/2, "failure"))
	case m.to.Role != "":
		becomes = fmt.Sprintf("%s, %s", m.to.Name, plural(m.Units, "unit"))
	default:
		becomes = "built in: " + m.from.builtIn
	}
	t.Report.Applications = append(t.Report.Applications, ApplicationOutcome{Name: m.Name, Units: m.Units, Becomes: becomes})

	t.Report.lose(m.from.losses...)
	missing := slices.DeleteFunc(slices.Clone(m.from.actions), func(name string) bool {
		_, kept := m.to.Action(name)
		return kept
	})
	if len(missing) > 0 {
		t.Report.lose(fmt.Sprintf("Actions of %s: %s.", m.from.Name, strings.Join(missing, ", ")))
	}
	if m.from.Role.IsNode() {
		// A charm's default is the Kubernetes of its own channel.
		channel, set := m.value(optChannel)
		if !set {
			channel = m.Channel
		}
		t.Report.ask(channel)
	}
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// Report tells the operator what became of a bundle.
type Report struct {
	Applications []ApplicationOutcome
	// Options has those that the bundle sets, and the defaults that differ in Coven.
	Options []OptionOutcome
	// NeedlessRelations counts the relations whose job Coven does by itself.
	NeedlessRelations int

	losses []string
	// versions are the minor versions of Kubernetes that the nodes ask for.
	versions []string
	// floating is set when the channel of some node names no version.
	floating bool
}

// ApplicationOutcome is what became of an application.
type ApplicationOutcome struct {
	Name    string
	Units   int
	Becomes string
}

// OptionOutcome is what became of an option.
type OptionOutcome struct {
	Place
	// Default is set when the bundle leaves the option to the charm.
	Default bool
	Becomes string
}

var minorVersion = regexp.MustCompile(`^v?(\d+\.\d+)\b`)

func minor(text string) string {
	if match := minorVersion.FindStringSubmatch(strings.TrimSpace(text)); match != nil {
		return match[1]
	}
	return ""
}

func (r *Report) ask(channel string) {
	if version := minor(channel); version == "" {
		r.floating = true
	} else if !slices.Contains(r.versions, version) {
		r.versions = append(r.versions, version)
	}
}

func (r *Report) lose(losses ...string) {
	for _, loss := range losses {
		if loss != "" && !slices.Contains(r.losses, loss) {
			r.losses = append(r.losses, loss)
		}
	}
}

// Losses lists, in sentences, what the bundle would give under Juju and does
// not give on a cluster with that version of Kubernetes.
func (r *Report) Losses(kubernetes string) []string {
	runs := minor(kubernetes)
	var version []string
	if others := slices.DeleteFunc(slices.Clone(r.versions), func(v string) bool { return v == runs }); len(others) > 0 {
		version = []string{fmt.Sprintf("Kubernetes %s: the cluster runs %s, so check your manifests for APIs that differ.", strings.Join(others, " and "), runs)}
	} else if r.floating {
		version = []string{fmt.Sprintf("The Kubernetes version that the charms' channel picks: the cluster runs %s.", runs)}
	}
	return append(version, r.losses...)
}
