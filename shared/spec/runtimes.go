package spec

import (
	"slices"

	"coven/shared/catalog"
)

// Runtimes returns the extra runtimes of an application's nodes.
func (s Spec) Runtimes(app string) catalog.Runtimes { return s.Applications[app].Settings().Runtimes }

// RuntimeClasses names, in order, the extra runtimes that any application has.
func (s Spec) RuntimeClasses() (names []string) {
	for app := range s.Applications {
		names = append(names, s.Runtimes(app).Names()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
