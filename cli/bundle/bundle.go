// Package bundle reads Juju bundles into a spec and a list of machines.
package bundle

import (
	"errors"

	"coven/shared/spec"
)

// Bundle is a bundle with its overlays applied.
type Bundle struct {
	// Spec is complete and valid. Its Payload and Revision are unset.
	Spec spec.Spec
	// Machines lists those with masters first.
	Machines []Machine
	// Warnings each start with FILE:LINE.
	Warnings []string
}

// Machine is a machine that the bundle asks for.
type Machine struct {
	// Units names the application of each unit on it, the node's first.
	Units []string
}

// Read reads the bundle at path and applies the overlays in order.
func Read(path string, overlays ...string) (*Bundle, error) {
	return nil, errors.New("cannot read bundles yet")
}
