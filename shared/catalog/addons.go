package catalog

import (
	"coven/templates"
	"coven/templates/addon"
)

// AddonSettings is the options that the add-ons declare, as typed values.
type AddonSettings struct {
	// On has the value of each add-on's switch, by the add-on's name.
	On map[string]bool
	// Patches has what the value of each other option does, by the option's name.
	Patches map[string][]addon.Patch
}

// addonOptions returns the options that the add-ons declare.
func addonOptions() (options []Option) {
	for _, a := range templates.Addons {
		if a.Switch != nil {
			options = append(options, Option{
				Name: a.Switch.Name, Description: a.Switch.Description, Default: "false",
				parse: into(ParseBool, func(s *Settings, on bool) { put(&s.Addons.On, a.Name, on) }),
			})
		}
		for _, o := range a.Options {
			options = append(options, Option{
				Name: o.Name, Description: o.Description, Default: o.Default,
				parse: into(o.Parse, func(s *Settings, patches []addon.Patch) { put(&s.Addons.Patches, o.Name, patches) }),
			})
		}
	}
	return options
}

func put[T any](m *map[string]T, key string, value T) {
	if *m == nil {
		*m = map[string]T{}
	}
	(*m)[key] = value
}
