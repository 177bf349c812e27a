package spec

import (
	"fmt"
	"maps"
	"slices"

	"coven/shared/catalog"
)

// Sets refers to the sets of extra manifests that have a value, by their options' names.
type Sets map[string]SecretRef

// Manifests returns the sets of extra manifests.
func (s Spec) Manifests() Sets {
	sets := Sets{}
	for option, value := range s.Master().Options {
		if catalog.IsSet(option) && value != "" {
			sets[option] = SecretRef(value)
		}
	}
	return sets
}

// Options lists the sets' options in order.
func (s Sets) Options() []string { return slices.Sorted(maps.Keys(s)) }

// Has reports whether a reference is that of one of the sets.
func (s Sets) Has(ref SecretRef) bool { return slices.Contains(slices.Collect(maps.Values(s)), ref) }

// Declared lists the options of the application's charm, and after them those of the named sets that it has.
func (a Application) Declared() []catalog.Option {
	charm := catalog.ForRole(a.Role)
	var sets []string
	for name := range a.Options {
		if catalog.IsNamedSet(name) {
			sets = append(sets, name)
		}
	}
	slices.Sort(sets)
	options := slices.Clip(charm.Options)
	for _, name := range sets {
		if o, ok := charm.Option(name); ok {
			options = append(options, o)
		}
	}
	return options
}

// WithManifestsOf returns a copy of a that has the extra manifests of another application in place of its own.
func (a Application) WithManifestsOf(other Application) Application {
	a = a.Complete()
	maps.DeleteFunc(a.Options, func(option, _ string) bool { return catalog.IsSet(option) })
	for option, value := range other.Options {
		if catalog.IsSet(option) {
			a.Options[option] = value
		}
	}
	return a.Complete()
}

// setsCheck checks an application's sets one by one. The masters check the sealed ones, since only they have the values.
type setsCheck struct {
	together catalog.SetChecker
	count    int
}

func (c *setsCheck) add(option, text string) error {
	if c.count++; c.count == catalog.MaxSets+1 {
		return fmt.Errorf("a model holds at most %d sets; join some", catalog.MaxSets)
	}
	if SecretRef(text).Valid() {
		return nil
	}
	manifests, err := catalog.ParseManifests(text)
	if err != nil {
		return err
	}
	var objects []catalog.ObjectID
	for _, m := range manifests {
		objects = append(objects, m.ID)
	}
	return c.together.Add(option, len(text), objects)
}
