package bundle

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// namedOptions lists the options that the documents set, also those set to their defaults.
func (o *origins) namedOptions(s spec.Spec) ledger.OptionNames {
	named := ledger.OptionNames{}
	for name := range s.Applications {
		named[name] = append([]string{}, slices.Sorted(maps.Keys(o.applications[name].options))...)
	}
	return named
}

// Digest is a secret option that a bundle gives by its digest, as an exported one does.
type Digest struct {
	App, Option string
	// At is FILE:LINE.
	At string
}

func (o *origins) digests(s spec.Spec) (digests []Digest) {
	for _, name := range slices.Sorted(maps.Keys(s.Applications)) {
		app := s.Applications[name]
		for _, option := range catalog.ForRole(app.Role).Options {
			if option.Secret && spec.SecretRef(app.Options[option.Name]).Valid() {
				digests = append(digests, Digest{name, option.Name, o.applications[name].options[option.Name].String()})
			}
		}
	}
	return digests
}

// CheckDigests refuses each secret's digest that is not the model's present
// value of that option. For a new model, pass the zero spec.
func (b *Bundle) CheckDigests(model spec.Spec) error {
	var errs []error
	for _, d := range b.Digests {
		if model.Applications[d.App].Options[d.Option] != b.Spec.Applications[d.App].Options[d.Option] {
			errs = append(errs, fmt.Errorf("%s: option %s has the digest of a secret that the model does not have now; write the value, or %sPATH", d.At, d.Option, includeFile))
		}
	}
	return errors.Join(errs...)
}
