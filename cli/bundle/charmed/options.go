package charmed

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"coven/shared/catalog"
	"coven/shared/suggest"
)

// maxFaults stops the search for near names, which is slow, once there are far
// more faults than anyone reads.
const maxFaults = 1000

// The outcomes that need no more words.
const (
	outcomeMet  = "not needed: Coven does the same without it"
	outcomeLost = "lost"
)

func (c Charm) option(name string) (option, bool) {
	if i := slices.IndexFunc(c.options, func(o option) bool { return o.name == name }); i >= 0 {
		return c.options[i], true
	}
	return option{}, false
}

// target is an option of the catalog in one application.
type target struct {
	app string
	catalog.Option
}

// targets finds the first of the names in the catalog: in the application
// itself or, if anywhere is set, in every application that has it.
func (t *translator) targets(anywhere bool, m member, names ...string) (found []target) {
	candidates := []member{m}
	if anywhere {
		candidates = t.members
	}
	for _, c := range candidates {
		for _, name := range names {
			if o, ok := c.to.Option(name); ok {
				found = append(found, target{c.Name, o})
				break
			}
		}
	}
	return found
}

func (t *translator) targetsOfRow(m member, row option) []target {
	// An unused option of a built-in charm, such as etcd's channel, must not match another application's.
	if m.from.BuiltIn() && row.fate == moot {
		return nil
	}
	return t.targets(m.from.BuiltIn() || row.shared, m, row.as, row.name, strings.ReplaceAll(row.name, "_", "-"))
}

func (t *translator) mapOptions(m member) {
	for _, v := range m.Options {
		if len(t.Faults) > maxFaults {
			return
		}
		at := Place{m.Name, v.Name}
		if becomes, err := t.mapOption(m, at, v); err != nil {
			t.Faults = append(t.Faults, Fault{At: at, Err: err})
		} else if v.Set {
			t.Report.Options = append(t.Report.Options, OptionOutcome{Place: at, Becomes: becomes})
		}
	}
}

// mapOption says what becomes of an option. It repeats no value but those that
// it derives, since some are keys and passwords.
func (t *translator) mapOption(m member, at Place, v Value) (string, error) {
	row, listed := m.from.option(v.Name)
	if _, own := m.to.Option(v.Name); !listed && !own {
		return "", fmt.Errorf("%s has no such option that Coven knows; %s", m.from.Name, m.hint(v.Name))
	}
	if !v.Set {
		return "", nil
	}
	row.name = v.Name
	value, err := row.normalise(v.Text)
	if err != nil {
		return "", err
	}
	// An exported bundle spells out empty values, which must not clash with another application's.
	if targets := t.targetsOfRow(m, row); len(targets) > 0 && (!row.shared || !isEmpty(value) && !slices.Contains(row.met, value)) {
		becomes := carried(at, targets)
		t.Report.lose(row.keptLoss)
		if reordered, changed := catalog.IPv4First(value); changed && targets[0].Grows {
			value, becomes = reordered, targets[0].Name+"="+reordered+", with IPv4 first"
			t.Report.lose(lossOfIPv6First)
		}
		return becomes, t.set(at, targets, value)
	}
	if row.derive != nil {
		return t.derive(m, at, row, strings.TrimSpace(value))
	}
	return t.judge(row, strings.TrimSpace(value))
}

func (m member) hint(name string) string {
	var names []string
	for _, o := range m.from.options {
		names = append(names, o.name)
	}
	for _, o := range m.to.Options {
		names = append(names, o.Name)
	}
	if _, near := suggest.Nearest(name, names); near {
		return suggest.Hint(name, names)
	}
	return "remove it"
}

// normalise spells a boolean in one way.
func (o option) normalise(text string) (string, error) {
	boolean := o.byDefault == yes || o.byDefault == no
	if !boolean && !slices.Contains(o.met, yes) && !slices.Contains(o.met, no) {
		return text, nil
	}
	if on, err := catalog.ParseBool(text); err == nil {
		return strconv.FormatBool(on), nil
	} else if boolean {
		return "", err
	}
	return text, nil
}

func carried(from Place, targets []target) string {
	if (Place{targets[0].app, targets[0].Name}) == from {
		return "kept"
	}
	var apps []string
	for _, target := range targets {
		apps = append(apps, target.app)
	}
	return targets[0].Name + " of " + strings.Join(apps, ", ")
}

func (t *translator) setting(target target) *Setting {
	i := slices.IndexFunc(t.Settings, func(s Setting) bool { return s.Place == Place{target.app, target.Name} })
	if i < 0 {
		return nil
	}
	return &t.Settings[i]
}

// set gives the targets a value. It checks the value here, so that a fault names
// the option that the bundle has.
func (t *translator) set(from Place, targets []target, value string) error {
	for _, target := range targets {
		if err := target.Check(value); err != nil {
			return err
		}
		switch earlier := t.setting(target); {
		case earlier == nil:
			t.Settings = append(t.Settings, Setting{Place: Place{target.app, target.Name}, Value: value, From: from})
		case target.Name == catalog.OptExtraSANs:
			names := strings.Fields(earlier.Value + " " + value)
			earlier.Value = strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")
		case earlier.Value != value:
			return fmt.Errorf("it sets Coven's %s, and %s sets that to something else; keep one of the two", target.Name, earlier.From)
		}
	}
	return nil
}

func (t *translator) derive(m member, at Place, row option, value string) (string, error) {
	assignments, err := row.derive(value, surroundings{app: m.Application, networked: t.network != ""})
	if err != nil {
		return "", err
	}
	var parts []string
	for _, a := range assignments {
		if err := t.set(at, t.targets(m.from.BuiltIn(), m, a.option), a.value); err != nil {
			return "", err
		}
		parts = append(parts, a.option+"="+a.value)
	}
	return cmp.Or(strings.Join(parts, ", "), outcomeMet), nil
}

func isEmpty(value string) bool {
	return slices.Contains([]string{"", "{}", "[]"}, strings.TrimSpace(value))
}

// judge decides on a value that Coven has no option for.
func (t *translator) judge(row option, value string) (string, error) {
	is := func(other string) bool { return strings.EqualFold(value, other) }
	switch {
	case row.fate == moot:
		return "no effect: " + row.why, nil
	case row.byDefault == "" && isEmpty(value),
		slices.ContainsFunc(row.met, is),
		is(row.byDefault) && row.defaultLoss == "":
		return outcomeMet, nil
	case is(row.byDefault):
		t.Report.lose(row.defaultLoss)
	case row.fate == refused:
		// A row with no reason is refused only because the bundle has no control plane to take the value.
		return "", errors.New(cmp.Or(row.why, "no application takes this value; add a control plane"))
	default:
		t.Report.lose(row.why)
	}
	return outcomeLost, nil
}

// mapDefaults carries over, or reports, the defaults of the options that the bundle does not set.
func (t *translator) mapDefaults(m member) {
	for _, row := range m.from.options {
		if _, set := m.value(row.name); set {
			continue
		}
		at, targets := Place{m.Name, row.name}, t.targetsOfRow(m, row)
		if len(targets) == 0 || row.byDefault == "" {
			if row.defaultLoss != "" {
				t.Report.lose(row.defaultLoss)
				t.Report.Options = append(t.Report.Options, OptionOutcome{Place: at, Default: true, Becomes: outcomeLost})
			}
			continue
		}
		targets = slices.DeleteFunc(targets, func(o target) bool { return o.Default == row.byDefault || t.setting(o) != nil })
		if len(targets) == 0 {
			continue
		}
		if err := t.set(at, targets, row.byDefault); err != nil {
			t.fault(at, "the charm's default does not suit Coven: %w", err)
		}
		t.Report.lose(row.keptLoss)
		t.Report.Options = append(t.Report.Options, OptionOutcome{Place: at, Default: true, Becomes: targets[0].Name + "=" + row.byDefault})
	}
}
