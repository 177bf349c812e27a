// Package artifacts finds or builds what the coven command copies to machines: payloads, agents and the storage driver.
package artifacts

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"coven/cli/progress"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/spec"
	"coven/shared/storage"
	"coven/shared/version"
	"coven/templates"
)

// Store is where the artifacts are on the operator's computer.
type Store struct {
	// Cache is COVEN_CACHE.
	Cache string
	// Programs is the folder that holds coven and the agents.
	Programs string
}

// Agent returns the agent of a role.
func (s Store) Agent(role catalog.Role) (install.Program, error) {
	p, err := install.Open(filepath.Join(s.Programs, role.Agent()))
	if err != nil {
		return p, s.missingProgram(role.Agent(), "build")
	}
	return p, nil
}

// NeedsCeph reports whether any agent will want Ceph's packages.
func NeedsCeph(cluster spec.Spec) bool {
	for _, app := range cluster.Applications {
		if app.Role == catalog.Ceph {
			return true
		}
	}
	return cluster.WantsCeph()
}

// Driver is the path of the storage driver, which need not exist.
func (s Store) Driver() string { return filepath.Join(s.Programs, storage.Program) }

// CheckDriver refuses a spec that needs the storage driver, if that is missing.
func (s Store) CheckDriver(cluster spec.Spec) error {
	if NeedsCeph(cluster) && !host.Exists(s.Driver()) {
		if version.IsRelease() {
			return fmt.Errorf("this release has no %s, in %s; build it with \"make ceph\" in Coven's source, and put it there", storage.Program, s.Programs)
		}
		return s.missingProgram(storage.Program, "ceph")
	}
	return nil
}

// missingProgram says how to get a program that belongs beside coven. In a
// clone, the Makefile's target builds it.
func (s Store) missingProgram(name, target string) error {
	fix := fmt.Sprintf("in Coven's source, run \"make %s\", and \"make install\" if this coven is installed", target)
	if version.IsRelease() {
		fix = "unpack the whole release again, and link to its bin/coven in place of copying it"
	}
	return fmt.Errorf("cannot find %s beside coven, in %s; %s", name, s.Programs, fix)
}

// FindPayload returns the payload with an ID: the one in dir, or else one in the cache.
func (s Store) FindPayload(dir, id string) (*payload.Payload, bool) {
	if p, err := payload.Open(dir); err == nil && p.ID == id {
		return p, true
	}
	return build.Find(s.Cache, id)
}

// logEvery keeps a long build to a readable number of lines in a pipe.
const logEvery = 10 * time.Second

// buildLog shows a build's progress.
type buildLog struct {
	progress progress.Reporter
	step     string
	shown    time.Time
}

func (l *buildLog) show(p build.Progress) {
	if l.progress.Live() || p.Step != l.step || time.Since(l.shown) >= logEvery {
		l.step, l.shown = p.Step, time.Now()
		l.progress.Set("payload", p.String())
	}
}

// BuildPayload returns a payload of this Coven's pins: the one that comes with a
// release if that is v, and otherwise one that is built if need be.
func (s Store) BuildPayload(ctx context.Context, v build.Variant, progress progress.Reporter) (*payload.Payload, error) {
	return s.BuildPayloadFrom(ctx, build.Origin{}, v, progress)
}

// BuildPayloadFrom is BuildPayload with another build of Kubernetes, unless origin is zero.
func (s Store) BuildPayloadFrom(ctx context.Context, origin build.Origin, v build.Variant, progress progress.Reporter) (*payload.Payload, error) {
	pinned := origin == (build.Origin{})
	if pinned && published(v) {
		if p, found, err := s.releasePayload(progress); found || err != nil {
			return p, err
		}
	}
	lines := buildLog{progress: progress}
	p, err := build.Build(ctx, build.Options{Cache: s.Cache, Variant: v, Origin: origin, Progress: func(p build.Progress) {
		if lines.step == "" && pinned {
			if published(v) {
				progress.Note("WARNING " + s.noRelease().Error())
			}
			progress.Note(fmt.Sprintf("Building the payload from source, once. With empty Go caches that takes up to %d minutes on %d cores; it resumes if interrupted.",
				build.Estimate().Round(time.Minute)/time.Minute, runtime.GOMAXPROCS(0)))
		}
		lines.show(p)
	}})
	if err == nil && lines.step != "" {
		progress.Set("payload", "built Kubernetes "+p.Kubernetes)
	}
	if err != nil && pinned && ctx.Err() == nil {
		err = s.explainBuild(v, err)
	}
	return p, err
}

// PayloadFor returns the payload in dir, a folder or a file, if that is set, and
// otherwise v, unpacked or built if need be. It needs no root.
func (s Store) PayloadFor(ctx context.Context, dir string, v build.Variant, progress progress.Reporter) (*payload.Payload, error) {
	if dir != "" {
		return s.OpenPayload(dir, progress)
	}
	// A cached one is not hashed here, since every machine does that.
	if published(v) {
		if p, ok := build.Unpacked(s.Cache, version.Payload); ok {
			return p, nil
		}
	} else if p, ok := v.Cached(s.Cache); ok {
		return p, nil
	}
	return s.BuildPayload(ctx, v, progress)
}

// CheckParts refuses a payload that lacks an add-on which a spec turns on.
func CheckParts(p *payload.Payload, cluster spec.Spec) error {
	for _, a := range templates.Addons {
		if a.Part != nil && cluster.Addons().Runs(a) && !p.Serves(a) {
			return fmt.Errorf("%s turns on %s, which payload %s lacks; build the payload again with this Coven, or turn that off", a.TurnedOnBy(), a.Name, p.Dir)
		}
	}
	return nil
}
