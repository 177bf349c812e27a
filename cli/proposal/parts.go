package proposal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"coven/cli/artifacts"
	"coven/cli/images"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/ledger"
	"coven/shared/payload/build"
	"coven/shared/spec"
	"coven/templates/addon"
)

// missingParts lists the add-ons that next turns on and whose images the cluster lacks. It
// lists none if the model's payload is not on this host, and the masters then check.
func missingParts(m *model.Model, next spec.Spec) (arch string, missing []addon.Addon) {
	p, found := m.FindPayload()
	if !found {
		return "", nil
	}
	return p.Arch, artifacts.MissingParts(p.Manifest, next)
}

// loadParts loads the missing parts' images into the cluster, so that its payload stays the same.
// Each image makes a revision of the spec, so it returns p with its base moved past them.
func loadParts(ctx context.Context, m *model.Model, p ledger.Proposal, next spec.Spec, progress progress.Reporter) (ledger.Proposal, error) {
	arch, missing := missingParts(m, next)
	for _, a := range missing {
		part, err := m.Artifacts.Part(ctx, a, arch, progress)
		if err != nil {
			return p, err
		}
		for _, f := range part.Files {
			if !slices.ContainsFunc(a.Images, func(name string) bool { return part.Image(name) == f.Image }) {
				continue
			}
			image, err := images.Upload(ctx, m, part.Path(f.Path), progress)
			if err != nil {
				return p, fmt.Errorf("cannot add %s to the cluster: %w; or upgrade to a payload that was built with --with %[1]s", a.Name, err)
			}
			if _, err := m.Propose(ctx, ledger.Proposal{Base: p.Base, Load: &image}); err != nil {
				return p, err
			}
			if p.Base != 0 {
				p.Base++
			}
		}
	}
	return p, nil
}

// withParts returns p as if it also loaded the missing parts, for a plan. It builds nothing.
func withParts(m *model.Model, p ledger.Proposal) (ledger.Proposal, error) {
	// The masters report a proposal that does not apply.
	next, _ := ledger.Apply(m.Ledger(), p)
	_, missing := missingParts(m, next.Spec)
	for _, a := range missing {
		names, err := build.PartImages(a)
		if err != nil {
			return p, err
		}
		if p.Load == nil {
			p.Load = &spec.Image{SHA256: strings.Repeat("0", 64)}
		}
		p.Load.Names = append(p.Load.Names, names...)
	}
	return p, nil
}
