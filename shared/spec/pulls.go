package spec

import (
	"slices"

	"coven/templates"
)

// LoadedForAddons lists the loaded images that the running add-ons would otherwise pull.
func (s Spec) LoadedForAddons() (names []string) {
	for _, a := range templates.Addons {
		for _, image := range a.Pulls {
			if slices.Contains(s.ImageNames(), image) && s.Addons().Runs(a) {
				names = append(names, image)
			}
		}
	}
	return names
}
