package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"coven/templates/addon"
)

// ParsePatches reads the addon-patches option, or a file of Coven's own.
func ParsePatches(s string) ([]addon.Patch, error) {
	docs, err := Documents(s)
	if err != nil {
		return nil, err
	}
	var patches []addon.Patch
	for i, doc := range docs {
		var p addon.Patch
		if doc[0] != '{' {
			return nil, fmt.Errorf("patch %d: it is not a mapping; give each patch a YAML document, with --- between them", i+1)
		}
		if err := cmp.Or(DecodeStrictly(doc, &p), checkPatch(&p)); err != nil {
			return nil, fmt.Errorf("patch %d: %w", i+1, err)
		}
		patches = append(patches, p)
	}
	return patches, nil
}

// FormatPatches is the reverse of ParsePatches.
func FormatPatches(patches []addon.Patch) string {
	docs := make([]string, len(patches))
	for i, p := range patches {
		// A patch that was parsed always encodes.
		doc, _ := json.Marshal(p)
		docs[i] = string(doc)
	}
	return strings.Join(docs, "\n---\n")
}

func checkPatch(p *addon.Patch) error {
	changes := p.Merge != nil || p.RollsWith != ""
	switch {
	case p.Kind == "" || p.Name == "":
		return errors.New("kind or name is missing")
	case p.When != "" && p.When != addon.WhenSharedKernel && p.When != addon.WhenOneNode:
		return fmt.Errorf("when is %q, but the conditions are %s and %s", p.When, addon.WhenSharedKernel, addon.WhenOneNode)
	case changes == p.Drop:
		return errors.New("it needs either drop, or merge or rollsWith")
	case p.Merge != nil && p.Merge[0] != '{':
		return errors.New("merge is not a mapping; indent its fields under it")
	}
	return nil
}
