// Package build compiles the payload from pinned Go modules and caches it.
//
// A recipe lists the payload's files. Each program, image and template is cached
// under a digest of its own inputs, so a build redoes only what changed or was
// damaged, and resumes where it was interrupted.
package build

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"coven/shared/payload"
)

// Options configures a build.
type Options struct {
	// Cache is the COVEN_CACHE folder; see DefaultCache.
	Cache string
	// Variant picks the payload; its zero value is the default one.
	Variant Variant
	// Origin, if set, is where Kubernetes comes from in place of the pins.
	Origin Origin
	// Progress, if set, is called about once a second and at each new step, never
	// concurrently. It is not called if the payload is already built.
	Progress func(Progress)
}

// Build returns the payload of this Coven's pins with every checksum verified,
// after building whatever the cache lacks.
func Build(ctx context.Context, opts Options) (*payload.Payload, error) {
	if opts.Progress == nil {
		opts.Progress = func(Progress) {}
	}
	p, err := build(ctx, opts)
	if err != nil {
		return nil, fmt.Errorf("cannot build the payload: %w", err)
	}
	return p, nil
}

func build(ctx context.Context, opts Options) (*payload.Payload, error) {
	r, err := pinnedRecipe(opts.Variant)
	if err != nil {
		return nil, err
	}
	if opts.Origin == (Origin{}) {
		return r.build(ctx, opts)
	}
	if r.isCrossed() {
		return nil, fmt.Errorf("only the pinned Kubernetes is built for another architecture; build this one on a host that is %s", r.manifest.Arch)
	}
	dir, unlock, err := opts.Origin.programs(ctx, opts, r.goVersion)
	if err != nil {
		return nil, err
	}
	defer unlock()
	given, err := inspectBuild(ctx, dir, kubernetesPrograms(opts.Variant))
	if err != nil {
		return nil, err
	}
	if r, err = recipeWith(Variant{Kubernetes: pinsFor(given.version), With: opts.Variant.With}, given); err != nil {
		return nil, err
	}
	return r.build(ctx, opts)
}

// Cached returns the payload that Build would return, if it is built. It checks
// the sizes and times of the files, not their checksums.
func (v Variant) Cached(cache string) (*payload.Payload, bool) {
	r, err := pinnedRecipe(v)
	if err != nil {
		return nil, false
	}
	return r.cached(context.Background(), cache)
}

// Find returns the payload with the ID, if the cache holds it, whichever pins it
// was built from. It reads only manifests.
func Find(root, id string) (*payload.Payload, bool) {
	return findPayload(root, func(p *payload.Payload) bool { return p.ID == id })
}

func findPayload(root string, match func(*payload.Payload) bool) (*payload.Payload, bool) {
	c, err := openCache(root)
	if err != nil {
		return nil, false
	}
	// A cache that cannot be read holds nothing.
	entries, _ := os.ReadDir(c.path())
	for _, entry := range entries {
		if p, err := payload.Open(c.path(entry.Name())); err == nil && match(p) {
			return p, true
		}
	}
	return nil, false
}

func (r recipe) cached(ctx context.Context, root string) (*payload.Payload, bool) {
	c, err := openCache(root)
	if err != nil {
		return nil, false
	}
	h, err := inspectHost(ctx, r)
	if err == nil {
		return openUntouched(c.payloadDir(r, h), r)
	}
	// The host's tools are not needed to use a payload, and sudo often hides go. So take the newest build.
	if dir, ok := c.newest(r); ok {
		return openUntouched(dir, r)
	}
	return nil, false
}

func (r recipe) build(ctx context.Context, opts Options) (*payload.Payload, error) {
	report := opts.Progress
	if report == nil {
		report = func(Progress) {}
	}
	c, err := openCache(opts.Cache)
	if err != nil {
		return nil, err
	}
	h, err := inspectHost(ctx, r)
	if err != nil {
		return r.withoutTools(ctx, c, err)
	}
	dir := c.payloadDir(r, h)
	if p, ok := openVerified(dir, r); ok {
		return p, nil
	}
	unlock, err := c.lock(ctx, func() { report(Progress{Step: StepWaiting}) })
	if err != nil {
		return nil, err
	}
	defer unlock()
	// The build that held the lock may have made it.
	if p, ok := openVerified(dir, r); ok {
		return p, nil
	}
	b := builder{recipe: r, host: h, cache: c, report: report}
	if err := b.run(ctx, dir); err != nil {
		return nil, err
	}
	return payload.Open(dir)
}

// withoutTools handles a host that lacks a build tool. It returns an earlier build if there is one. Otherwise it
// names every missing tool, so that one round of installing is enough.
func (r recipe) withoutTools(ctx context.Context, c cache, lacking error) (*payload.Payload, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if dir, ok := c.newest(r); ok {
		if p, ok := openVerified(dir, r); ok {
			return p, nil
		}
	}
	if slices.ContainsFunc(r.outputs, func(o output) bool { return o.Program.needsCgo() }) {
		lacking = errors.Join(lacking, r.checkCTools(ctx))
	}
	return nil, lacking
}
