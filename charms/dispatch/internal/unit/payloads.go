package unit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/relation"
)

// payloads unpacks a node's payload resource, and removes those that it has replaced.
type payloads struct {
	juju    *hook.Context
	machine *machine
	rerun   *rerun
}

func openPayload(id string) (*payload.Payload, error) { return payload.Open(host.PayloadDir(id)) }

func hasPayload(id string) bool {
	return id != "" && host.Exists(filepath.Join(host.PayloadDir(id), payload.ManifestName))
}

// unpack gives a machine the attached payload, beside any that it runs.
// The agent removes one that the cluster has left, even if it is still attached.
func (l payloads) unpack(ctx context.Context, p *phase.Pass) error {
	if !l.machine.role.IsNode() || !l.machine.owns() || l.machine.uninstalled() || hasPayload(l.machine.state.Resource) && l.juju.Hook != "upgrade-charm" {
		return nil
	}
	l.machine.state.Resource = ""
	err := errors.Join(l.machine.save(), l.juju.SetStatus(ctx, relation.Maintenance, "fetching the payload"))
	if err != nil {
		return err
	}
	l.machine.state.Resource, err = readResource(ctx, l.juju, func(archive *payload.Archive) error {
		if archive.Arch != runtime.GOARCH {
			return fmt.Errorf("it is for %s, and this machine is %s", archive.Arch, runtime.GOARCH)
		}
		return p.Change("unpack payload "+archive.ID[:12], func() error { return archive.Unpack(host.PayloadDir(archive.ID), l.machine.role) })
	})
	if err != nil {
		// No event says when a failed download would work.
		l.rerun.request()
		return phase.Blocked("cannot use the payload resource: %v; run: %s", err, attachCommand(l.juju.Unit.App()))
	}
	return l.machine.save()
}

func attachCommand(app string) string {
	return fmt.Sprintf("juju attach-resource %s %s=./%s", app, catalog.PayloadResource, payload.ArchiveName)
}

// readResource fetches the payload that is attached at this moment, passes it to use, and returns its ID.
func readResource(ctx context.Context, juju *hook.Context, use func(*payload.Archive) error) (id string, err error) {
	path, err := juju.Resource(ctx, catalog.PayloadResource)
	if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	archive, err := payload.ReadArchive(file)
	if err != nil {
		return "", err
	}
	defer archive.Close()
	if err := use(archive); err != nil {
		return "", err
	}
	return archive.ID, nil
}

// discard removes payloads that were attached and replaced before the cluster ever used
// them. The agent removes those that it has used, with their images.
func (l payloads) discard(p *phase.Pass, s snapshot) error {
	if l.machine.state.Resource == "" {
		return nil
	}
	kept := append(s.view.PayloadsInUse(), s.view.Spec.Payload, s.view.HeldPayload, l.machine.state.Resource)
	// The pattern is well formed, which is all that Glob can object to.
	dirs, _ := filepath.Glob(host.PayloadsDir + "/*")
	for _, dir := range dirs {
		if host.Exists(filepath.Join(dir, payload.UsedMark)) || slices.ContainsFunc(kept, func(id string) bool { return id != "" && host.PayloadDir(id) == dir }) {
			continue
		}
		// The manifest goes first, so that a half-removed payload is not taken for a whole one.
		if err := p.Remove(filepath.Join(dir, payload.ManifestName), dir); err != nil {
			return err
		}
	}
	return nil
}

// attached returns the unit's resource, checked as an upgrade from those payloads in use that
// this machine has. The masters' agents check it again.
func (l payloads) attached(s snapshot) resource {
	r := resource{id: l.machine.state.Resource}
	if r.id == "" || r.id == s.view.Spec.Payload {
		return r
	}
	to, err := openPayload(r.id)
	if err != nil {
		return resource{r.id, err}
	}
	r.fault = payload.CheckCluster(s.view, to.Manifest, func(id string) *payload.Payload {
		if from, err := openPayload(id); err == nil {
			return from
		}
		return nil
	})
	return r
}

// confirm fetches the resource again before a master proposes it. Units hear of a new
// resource at different moments, and one that is behind must not propose the old one.
func (l payloads) confirm(ctx context.Context) error {
	id, err := readResource(ctx, l.juju, func(*payload.Archive) error { return nil })
	if err != nil || id == l.machine.state.Resource {
		return err
	}
	l.rerun.request()
	l.machine.state.Resource = ""
	return cmp.Or(l.machine.save(), phase.Busy("another payload is attached by now"))
}
