package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

// The conditions of a patch.
const (
	WhenSharedKernel = "shared-kernel"
	WhenOneNode      = "one-node"
)

// Patch is one change to one object of the add-ons. docs/payload.md describes
// the format.
type Patch struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// When is empty, or the condition under which the patch applies.
	When string `json:"when"`
	// Document is a key of a ConfigMap whose YAML text Merge applies to.
	Document string          `json:"document"`
	Merge    json.RawMessage `json:"merge"`
	// RollsWith names a ConfigMap whose every change replaces the object's pods.
	RollsWith string `json:"rollsWith"`
	Drop      bool   `json:"drop"`
}

// ParsePatches reads the addon-patches option, or a file of Coven's own.
func ParsePatches(s string) ([]Patch, error) {
	docs, err := Documents(s)
	if err != nil {
		return nil, err
	}
	var patches []Patch
	for i, doc := range docs {
		var p Patch
		if doc[0] != '{' {
			return nil, fmt.Errorf("patch %d: it is not a mapping; give each patch a YAML document, with --- between them", i+1)
		}
		if err := cmp.Or(DecodeStrictly(doc, &p), p.check()); err != nil {
			return nil, fmt.Errorf("patch %d: %w", i+1, err)
		}
		patches = append(patches, p)
	}
	return patches, nil
}

func (p *Patch) check() error {
	changes := p.Merge != nil || p.RollsWith != ""
	switch {
	case p.Kind == "" || p.Name == "":
		return errors.New("kind or name is missing")
	case p.When != "" && p.When != WhenSharedKernel && p.When != WhenOneNode:
		return fmt.Errorf("when is %q, but the conditions are %s and %s", p.When, WhenSharedKernel, WhenOneNode)
	case changes == p.Drop:
		return errors.New("it needs either drop, or merge or rollsWith")
	case p.Merge != nil && p.Merge[0] != '{':
		return errors.New("merge is not a mapping; indent its fields under it")
	}
	return nil
}
