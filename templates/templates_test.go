package templates_test

import (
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
		if a.Part == nil {
			continue
		}
		if a.TurnedOnBy() == "" || a.Purpose == "" {
			t.Errorf("%s needs an option and a purpose, since an older payload lacks its part", a.Name)
		}
		for image := range a.Part.Programs {
			if !slices.Contains(a.Images, image) {
				t.Errorf("the part of %s builds %s, which is none of its images", a.Name, image)
			}
		}
		for _, template := range a.Part.Templates {
			if !slices.Contains(a.Upstream, template.Path) {
				t.Errorf("the part of %s vendors %s, which it does not use", a.Name, template.Path)
			}
		}
	}
}
