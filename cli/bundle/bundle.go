// Package bundle reads Juju bundles into a spec and a list of machines.
//
// A first pass turns each YAML document into Juju's own types and notes the
// line of every value. Juju's library merges the documents and verifies the
// result. Each step reports what it finds and carries on with what is valid, so
// that one run shows every fault and none that only follows from another.
package bundle

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"coven/cli/bundle/charmed"
	"coven/cli/provider"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Bundle is a bundle with its overlays applied.
type Bundle struct {
	// Spec is complete and valid. Its Payload and Revision are unset.
	Spec spec.Spec
	// Named lists the options that the bundle sets. The others have their defaults in Spec.
	Named ledger.OptionNames
	// Machines lists those with masters first, and each application's nodes in
	// the order of their units.
	Machines []Machine
	// Constraints are those of the applications that have any.
	Constraints map[string]provider.Constraints
	// Warnings each start with FILE:LINE.
	Warnings []string
	// Migration tells what became of the applications of Charmed Kubernetes. It
	// is nil if there are none.
	Migration *charmed.Report
	// Digests are for CheckDigests.
	Digests []Digest
}

// Machine is a machine that the bundle asks for.
type Machine struct {
	// Units names the application of each unit on it, the node's first.
	Units []string
	// Constraints are its own, or else those of its first unit's application.
	Constraints provider.Constraints
}

// Read reads the bundle at path, a file or a folder with a bundle.yaml, and
// applies the overlays in order. The error has one line for each fault, as
// FILE:LINE: CAUSE; FIX.
func Read(path string, overlays ...string) (*Bundle, error) {
	r := new(report)
	data, origins := load(r, append([]string{path}, overlays...))
	if data == nil {
		return nil, r.err()
	}
	migration := migrator{r, origins, data}.migrate()
	builder := specBuilder{report: r, origins: origins, data: data}
	s := builder.build()
	placement := placer{r, origins, data, origins.placementUnread}
	placement.checkCounts(s)
	placement.checkPlacements()
	verifier{r, origins, data, placement.inDoubt}.verify()
	var machines []Machine
	if !placement.inDoubt {
		machines = placement.place(s)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	builder.warnUnrelated(s)
	constraints := map[string]provider.Constraints{}
	for name, app := range data.Applications {
		if _, kept := s.Applications[name]; kept && app.Constraints != "" {
			constraints[name] = constraintsOf(app.Constraints)
		}
	}
	return &Bundle{
		Spec: s, Named: origins.namedOptions(s), Machines: machines, Constraints: constraints,
		Warnings: r.warningLines(), Migration: migration, Digests: origins.digests(s),
	}, nil
}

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
		for _, option := range app.Declared() {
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
