package build

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"coven/shared/payload"
	"coven/templates"
	declared "coven/templates/addon"
)

// optionalPart is a set of files that a payload holds only on request.
type optionalPart struct {
	name    string
	outputs func(from modules) ([]output, error)
}

func optionalParts() (parts []optionalPart) {
	for _, a := range templates.Addons {
		if a.Part != nil {
			parts = append(parts, optionalPart{a.Name, func(modules) ([]output, error) { return addonImages(a) }})
		}
	}
	return append(parts, optionalPart{payload.Suite, suite}, optionalPart{payload.StandIns, standIns})
}

// OptionalParts lists the names that Variant.With takes.
func OptionalParts() []string {
	var names []string
	for _, part := range optionalParts() {
		names = append(names, part.name)
	}
	return names
}

// optionalOutputs keeps to the order of optionalParts, so that neither the order
// of the names nor a repeated one changes the payload.
func optionalOutputs(names []string, from modules) ([]output, error) {
	for _, name := range names {
		if !slices.Contains(OptionalParts(), name) {
			return nil, fmt.Errorf("there is no optional part %q; choose from: %s", name, strings.Join(OptionalParts(), ", "))
		}
	}
	var all []output
	for _, part := range optionalParts() {
		if !slices.Contains(names, part.name) {
			continue
		}
		outputs, err := part.outputs(from)
		if err != nil {
			return nil, err
		}
		all = append(all, outputs...)
	}
	return all, nil
}

// addonImages lists the images of an add-on's part.
func addonImages(a declared.Addon) (outputs []output, err error) {
	p, err := parsePins(a.Part.GoMod)
	if err != nil {
		return nil, err
	}
	version := p.versions[a.Part.Module]
	var stamps []string
	if a.Part.VersionVariable != "" {
		stamps = append(stamps, "-X "+a.Part.VersionVariable+"="+version)
	}
	m := &module{Name: a.Name, Files: []source{{"go.mod", a.Part.GoMod}, {"go.sum", a.Part.GoSum}}, Flags: goFlags(sharedTags, stamps...)}
	for _, name := range a.Images {
		main := &program{Name: name, Module: m, Package: a.Part.Programs[name]}
		outputs = append(outputs, archive(payload.UseNode, main, image{Name: payload.ImageName(name, version), User: nonRoot}))
	}
	return outputs, nil
}

// PartImages returns the full names of the images that this Coven builds for an add-on's part.
func PartImages(a declared.Addon) (names []string, err error) {
	outputs, err := addonImages(a)
	for _, o := range outputs {
		names = append(names, o.File.Image)
	}
	return names, err
}

// Part returns a payload that has the images of an add-on's part, for the architecture of opts.Variant.
// It takes any in the cache that has them, and otherwise builds one that holds nothing else.
func Part(ctx context.Context, opts Options, a declared.Addon) (*payload.Payload, error) {
	r, err := pinnedRecipe(Variant{Arch: opts.Variant.Arch, With: []string{a.Name}})
	if err != nil {
		return nil, err
	}
	names, err := PartImages(a)
	if err != nil {
		return nil, err
	}
	p, err := r.onlyImages(ctx, opts, names)
	if err != nil {
		return nil, fmt.Errorf("cannot build %s: %w", a.Name, err)
	}
	return p, nil
}

// onlyImages finds or builds the recipe's images of those names.
func (r recipe) onlyImages(ctx context.Context, opts Options, names []string) (*payload.Payload, error) {
	r.outputs = slices.DeleteFunc(slices.Clone(r.outputs), func(o output) bool { return !slices.Contains(names, o.File.Image) })
	if p, ok := findPayload(opts.Cache, func(p *payload.Payload) bool {
		return p.Arch == r.manifest.Arch && !slices.ContainsFunc(r.outputs, func(o output) bool {
			f, _ := p.File(o.File.Path)
			return f.Image != o.File.Image || p.Verify(f) != nil
		})
	}); ok {
		return p, nil
	}
	return r.build(ctx, opts)
}
