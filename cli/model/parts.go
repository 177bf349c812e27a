package model

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider/local"
	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/spec"
	"coven/shared/version"
)

// logEvery keeps a long build to a readable number of lines in a pipe.
const logEvery = 10 * time.Second

// BuildPayload returns a payload of this Coven's pins: the one that comes with a
// release if that is v, and otherwise one that is built if need be.
func (h Home) BuildPayload(ctx context.Context, v build.Variant, progress Progress) (*payload.Payload, error) {
	return h.BuildPayloadFrom(ctx, build.Origin{}, v, progress)
}

// BuildPayloadFrom is BuildPayload with another build of Kubernetes, unless origin is zero.
func (h Home) BuildPayloadFrom(ctx context.Context, origin build.Origin, v build.Variant, progress Progress) (*payload.Payload, error) {
	pinned := origin == (build.Origin{})
	if pinned && published(v) {
		if p, found, err := h.releasePayload(progress); found || err != nil {
			return p, err
		}
	}
	var step string
	var shown time.Time
	p, err := build.Build(ctx, build.Options{Cache: h.Cache, Variant: v, Origin: origin, Progress: func(p build.Progress) {
		if step == "" && pinned {
			if published(v) {
				progress.Note("WARNING " + h.noRelease().Error())
			}
			progress.Note(fmt.Sprintf("Building the payload from source, once. With empty Go caches that takes up to %d minutes on %d cores; it resumes if interrupted.",
				build.Estimate().Round(time.Minute)/time.Minute, runtime.GOMAXPROCS(0)))
		}
		if progress.Live() || p.Step != step || time.Since(shown) >= logEvery {
			step, shown = p.Step, time.Now()
			progress.Set("payload", p.String())
		}
	}})
	if err == nil && step != "" {
		progress.Set("payload", "built Kubernetes "+p.Kubernetes)
	}
	if err != nil && pinned && ctx.Err() == nil {
		err = h.explainBuild(v, err)
	}
	return p, err
}

// PayloadFor returns the payload in dir, a folder or a file, if that is set, and
// otherwise v, unpacked or built if need be. It needs no root.
func (h Home) PayloadFor(ctx context.Context, dir string, v build.Variant, progress Progress) (*payload.Payload, error) {
	if dir != "" {
		return h.OpenPayload(dir, progress)
	}
	// A cached one is not hashed here, since every machine does that.
	if published(v) {
		if p, ok := build.Unpacked(h.Cache, version.Payload); ok {
			return p, nil
		}
	} else if p, ok := v.Cached(h.Cache); ok {
		return p, nil
	}
	return h.BuildPayload(ctx, v, progress)
}

// Parts returns what PayloadFor does and the machine image, and builds those
// that are missing side by side. It needs root, or local.Elevate.
func (h Home) Parts(ctx context.Context, dir string, v build.Variant, progress Progress) (p *payload.Payload, image string, err error) {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		image, err = local.BuildImage(ctx, h.Cache, func(line string) { progress.Set("machine image", line) })
		return err
	})
	g.Go(func() (err error) {
		p, err = h.PayloadFor(ctx, dir, v, progress)
		if err == nil && p.Arch != runtime.GOARCH {
			err = fmt.Errorf("payload %s is for %s, and local machines are %s", p.Dir, p.Arch, runtime.GOARCH)
		}
		return err
	})
	err = g.Wait()
	return p, image, err
}

// variantFor is the pinned payload that has the optional parts which s needs.
func variantFor(s spec.Spec) (v build.Variant) {
	if s.Metrics() {
		v.With = append(v.With, payload.MetricsServer)
	}
	return v
}

// checkParts refuses a payload that lacks an optional part which s needs.
func checkParts(p *payload.Payload, s spec.Spec) error {
	if s.Metrics() && p.Image(payload.MetricsServer) == "" {
		return fmt.Errorf("%s is true, but payload %s lacks %s; build it again, adding --with %[3]s", catalog.OptEnableMetrics, p.Dir, payload.MetricsServer)
	}
	return nil
}

// Payload returns the payload that the model runs.
func (m *Model) Payload(ctx context.Context, progress Progress) (*payload.Payload, error) {
	want := m.Ledger().Spec.Payload
	if p, err := payload.Open(m.state.Payload); err == nil && p.ID == want {
		return p, nil
	}
	if p, ok := build.Find(m.home.Cache, want); ok {
		return p, nil
	}
	p, err := m.home.BuildPayload(ctx, variantFor(m.Ledger().Spec), progress)
	if err == nil && p.ID != want {
		err = fmt.Errorf("the payload of model %s is gone from %s, and this Coven builds another by default; "+
			"put it back, or run \"coven payload build\" with the --kubernetes and --with that made it", m.Name, m.state.Payload)
	}
	return p, err
}

func (h Home) agent(role catalog.Role) (string, error) {
	path := filepath.Join(h.Programs, role.Agent())
	if _, err := os.Stat(path); err != nil {
		return "", h.missingProgram(role.Agent(), "build")
	}
	return path, nil
}
