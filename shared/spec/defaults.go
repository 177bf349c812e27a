package spec

import (
	"maps"

	"coven/shared/catalog"
)

// WithDefaults completes a new spec: each option that is not set gets its default.
func (s Spec) WithDefaults() Spec {
	s.Applications = maps.Clone(s.Applications)
	for name, app := range s.Applications {
		s.Applications[name] = app.WithDefaults()
	}
	return s.Complete()
}

// WithDefaults completes a new application: each option that is not set gets its default.
func (a Application) WithDefaults() Application {
	options := Options{}
	for _, o := range catalog.ForRole(a.Role).Options {
		options[o.Name] = o.Default
	}
	maps.Copy(options, a.Options)
	return Application{Role: a.Role, Options: options}
}

// WithNewDefaults returns a copy of a stored spec in which each option that still has
// the value of an earlier Coven has today's default. Options that cannot change stay.
func (s Spec) WithNewDefaults() Spec {
	s = s.Complete()
	for _, app := range s.Applications {
		for _, o := range catalog.ForRole(app.Role).Options {
			if o.Fixed == "" && app.Options[o.Name] == o.Inherited() {
				app.Options[o.Name] = o.Default
			}
		}
	}
	return s
}
