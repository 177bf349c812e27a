package templates_test

import (
	"maps"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/templates"
)

func TestDeclarations(t *testing.T) {
	readers := map[string]string{}
	for _, a := range templates.Addons {
		for _, name := range a.OptionNames() {
			if _, known := catalog.ForRole(catalog.Master).Option(name); !known {
				t.Errorf("%s reads %s, which is no option of the masters", a.Name, name)
			}
			if other := readers[name]; other != "" {
				t.Errorf("%s and %s both read %s, so neither can go back alone", other, a.Name, name)
			}
			readers[name] = a.Name
		}
		if a.Part != nil && a.Switch == nil {
			t.Errorf("%s always runs, and the default payload lacks its images", a.Name)
		}
		if a.Part != nil && !slices.Equal(slices.Sorted(maps.Keys(a.Part.Programs)), slices.Sorted(slices.Values(a.Images))) {
			t.Errorf("the part of %s does not build exactly its images", a.Name)
		}
	}
}
