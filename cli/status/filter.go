package status

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"coven/shared/ledger"
	"coven/shared/suggest"
)

// Filter is names of applications, units and machines, which may have wildcards.
// An empty one lets all through.
type Filter []string

func (f Filter) matches(names ...string) bool {
	for _, pattern := range f {
		for _, name := range names {
			// A malformed pattern matches nothing, which Check reports.
			if ok, _ := path.Match(pattern, name); ok {
				return true
			}
		}
	}
	return false
}

// Check refuses a name that matches nothing, since an empty status would look like a healthy one.
func (f Filter) Check(r Report) error {
	names := slices.Collect(maps.Keys(r.Machines))
	for app, a := range r.Applications {
		names = append(names, app, app+"/leader")
		for unit, u := range a.Units {
			names = append(names, string(unit), u.Machine)
		}
	}
	for _, pattern := range f {
		if !(Filter{pattern}).matches(names...) {
			return fmt.Errorf("model %s has no application, unit or machine %q; %s", r.Model.Name, pattern, suggest.Hint(pattern, names))
		}
	}
	return nil
}

// Apply keeps the units that match, by their own name, their application's or their
// machine's, with their applications and machines. The rest of the report stays whole.
func (f Filter) Apply(r Report) Report {
	if len(f) == 0 {
		return r
	}
	apps, used := map[string]Application{}, map[string]bool{}
	for name, app := range r.Applications {
		app.Units = maps.Clone(app.Units)
		maps.DeleteFunc(app.Units, func(unit ledger.Unit, u Unit) bool {
			wanted := f.matches(name, string(unit), u.Machine) || u.Leader && f.matches(name+"/leader")
			return !wanted
		})
		for _, u := range app.Units {
			used[u.Machine] = true
		}
		if len(app.Units) > 0 || f.matches(name, name+"/leader") {
			apps[name] = app
		}
	}
	r.Applications, r.Machines = apps, maps.Clone(r.Machines)
	maps.DeleteFunc(r.Machines, func(id string, _ Machine) bool { return !used[id] && !f.matches(id) })
	return r
}
