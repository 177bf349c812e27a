package unit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/relation"
)

func heldPayload(id string) (*payload.Payload, error) { return payload.Open(host.PayloadDir(id)) }

func holdsPayload(id string) bool {
	return id != "" && host.Exists(filepath.Join(host.PayloadDir(id), payload.ManifestName))
}

// unpackPayload gives a machine the attached payload, beside any that it runs.
// The agent removes one that the cluster has left, even if it is still attached.
func (u *unit) unpackPayload(ctx context.Context, p *phase.Pass) error {
	if !u.charm.Role.IsNode() || !u.owns() || u.retired() || holdsPayload(u.state.Resource) && u.juju.Hook != "upgrade-charm" {
		return nil
	}
	u.state.Resource = ""
	err := errors.Join(u.save(), u.juju.SetStatus(ctx, relation.Maintenance, "fetching the payload"))
	if err != nil {
		return err
	}
	u.state.Resource, err = u.readResource(ctx, func(archive *payload.Archive) error {
		if archive.Arch != runtime.GOARCH {
			return fmt.Errorf("it is for %s, and this machine is %s", archive.Arch, runtime.GOARCH)
		}
		return p.Change("unpack payload "+archive.ID[:12], func() error { return archive.Unpack(host.PayloadDir(archive.ID), u.charm.Role) })
	})
	if err != nil {
		// A download that failed brings no event when it would work.
		u.unfinished = true
		return phase.Blocked("cannot use the payload resource: %v; run: %s", err, attachCommand(u.juju.Unit.App()))
	}
	return u.save()
}

func attachCommand(app string) string {
	return fmt.Sprintf("juju attach-resource %s %s=./%s", app, catalog.PayloadResource, payload.ArchiveName)
}

// readResource has use look at the payload that is attached at this moment, and returns its ID.
func (u *unit) readResource(ctx context.Context, use func(*payload.Archive) error) (id string, err error) {
	path, err := u.juju.Resource(ctx, catalog.PayloadResource)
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

// discardPayloads removes those that were attached and then replaced, with the
// cluster never naming them. The agent removes the others, with their images.
func (u *unit) discardPayloads(p *phase.Pass, s sight) error {
	if u.state.Resource == "" {
		return nil
	}
	kept := append(s.PayloadsInUse(), s.Spec.Payload, s.HeldPayload, u.state.Resource)
	// The pattern is well formed, which is all that Glob can object to.
	dirs, _ := filepath.Glob(host.PayloadsDir + "/*")
	for _, dir := range dirs {
		if host.Exists(filepath.Join(dir, payload.UsedMark)) || slices.ContainsFunc(kept, func(id string) bool { return id != "" && host.PayloadDir(id) == dir }) {
			continue
		}
		// Without its manifest, what is left cannot pass for whole.
		if err := p.Remove(filepath.Join(dir, payload.ManifestName), dir); err != nil {
			return err
		}
	}
	return nil
}
