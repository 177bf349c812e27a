package ledger

import (
	"maps"
	"slices"
)

// OptionNames lists some options of each application.
type OptionNames map[string][]string

// trackBundle updates FromBundle after a proposal. An option whose value changed
// by any other way than a bundle is no longer the bundle's.
func trackBundle(l *Ledger, old Ledger, given OptionNames) {
	names := OptionNames{}
	for app, options := range old.FromBundle {
		was, now := old.Spec.Applications[app].Options, l.Spec.Applications[app].Options
		names[app] = slices.DeleteFunc(slices.Clone(options), func(name string) bool { return was[name] != now[name] })
	}
	maps.Copy(names, given)
	maps.DeleteFunc(names, func(app string, _ []string) bool { return l.Spec.Applications[app].Role == "" })
	if !maps.EqualFunc(names, old.FromBundle, slices.Equal) {
		l.FromBundle = names
	}
}
