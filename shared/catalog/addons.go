package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"coven/templates"
	"coven/templates/addon"
)

// AddonSettings is the options that the add-ons declare, as typed values.
type AddonSettings struct {
	// On has the value of each add-on's switch, by the add-on's name.
	On map[string]bool
	// Changes has what each other option does that is not empty, by the option's name.
	Changes map[string]addon.Change
}

// addonOptions returns the options that the add-ons declare.
func addonOptions() (options []Option) {
	for _, a := range templates.Addons {
		if a.Switch != nil {
			option := Option{
				Name: a.Switch.Name, Description: a.Switch.Description, Default: strconv.FormatBool(a.Switch.Default),
				parse: into(ParseBool, func(s *Settings, on bool) { put(&s.Addons.On, a.Name, on) }),
			}
			if a.Switch.Default {
				option.Before = new("false")
			}
			options = append(options, option)
		}
		for _, o := range a.Options {
			parse := func(value string) (*addon.Change, error) {
				if strings.TrimSpace(value) == "" {
					return nil, nil
				}
				change, err := o.Parse(value)
				return &change, err
			}
			options = append(options, Option{
				Name: o.Name, Description: o.Description, Default: o.Default, Before: o.Before,
				parse: into(parse, func(s *Settings, change *addon.Change) {
					if change != nil {
						put(&s.Addons.Changes, o.Name, *change)
					}
				}),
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
	case p.When != "" && !slices.Contains(addon.Conditions, p.When):
		return fmt.Errorf("when is %q, but the conditions are %s", p.When, addon.Conditions)
	case changes == p.Drop:
		return errors.New("it needs either drop, or merge or rollsWith")
	case p.Merge != nil && p.Merge[0] != '{':
		return errors.New("merge is not a mapping; indent its fields under it")
	}
	return nil
}
