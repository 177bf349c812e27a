package model

import (
	"context"
	"fmt"
	"path"

	"golang.org/x/sync/errgroup"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/payload/build"
)

// CheckUpgrade refuses what the masters would, where this host has the payloads to tell.
func (m *Model) CheckUpgrade(o Observation, to *payload.Payload) error {
	err := payload.CheckCluster(o, to.Manifest, func(id string) *payload.Payload {
		from, err := payload.Open(m.state.Payload)
		if err != nil || from.ID != id {
			from, _ = build.Find(m.home.Cache, id)
		}
		return from
	})
	if err != nil {
		return err
	}
	for _, g := range o.Nodes() {
		if app := g.Unit.App(); !o.Spec.Controlled(app) {
			return fmt.Errorf("%s has no %s relation, so its nodes would fall behind; relate it, or remove its units", app, catalog.KubeControl)
		}
	}
	return checkParts(to, o.Spec)
}

// Upgrade copies a payload to every node, and has the masters roll it out. It is
// safe to repeat, and then also resumes a rollout that halted.
func (m *Model) Upgrade(ctx context.Context, to *payload.Payload, progress Progress) error {
	return m.change(ctx, progress, func() error {
		o, err := m.ObserveLive(ctx)
		if err != nil {
			return err
		}
		if err := m.CheckUpgrade(o, to); err != nil {
			return err
		}
		nodes := o.Select(func(g ledger.Grant) bool {
			bag := o.Records[g.Unit].Rollout
			return g.Role.IsNode() && g.Alive() && (bag == nil || bag.Staged != to.ID)
		})
		for _, g := range nodes {
			if o.Lost(g.Unit) {
				return fmt.Errorf("%s does not answer, and every node needs the payload first; start it, or remove it", g.Unit)
			}
		}
		for _, f := range to.Files {
			if err := to.Verify(f); err != nil {
				return err
			}
		}
		copies, copying := errgroup.WithContext(ctx)
		copies.SetLimit(parallel)
		for _, g := range nodes {
			copies.Go(func() error { return m.supplyPayload(copying, g, to, progress) })
		}
		if err := copies.Wait(); err != nil {
			return fmt.Errorf("%w; nothing was changed, and running the command again goes on", err)
		}
		if _, err := m.Propose(ctx, ledger.Proposal{Base: o.Spec.Revision, Upgrade: to.ID, Resume: true}); err != nil {
			return err
		}
		m.state.Payload = to.Dir
		return m.save()
	})
}

// supplyPayload copies beside the payload's place and renames, so that a copy which is there is whole.
func (m *Model) supplyPayload(ctx context.Context, g ledger.Grant, p *payload.Payload, progress Progress) error {
	dir := host.PayloadDir(p.ID)
	if _, err := m.output(ctx, g.Machine, nil, "test", "-f", path.Join(dir, payload.ManifestName)); err == nil {
		return nil
	}
	progress.Set(string(g.Unit), "copying Kubernetes "+p.Kubernetes)
	// A copy that was cut short goes on from what is there.
	partial := path.Join(host.Root, ".incoming-"+p.ID)
	if _, err := m.output(ctx, g.Machine, nil, "rm", "-rf", dir); err != nil {
		return fmt.Errorf("cannot prepare %s: %w", g.Unit, err)
	}
	if err := m.supply(ctx, g.Machine, p, g.Role, partial, newMeter(progress, g.Unit, g.Machine)); err != nil {
		return err
	}
	if _, err := m.output(ctx, g.Machine, nil, "sh", "-c", `find "$0" -exec sync {} + && mv -T "$0" "$1" && sync "$1/.." && rm -rf "${0%-*}"-*`, partial, dir); err != nil {
		return fmt.Errorf("cannot store the payload on %s: %w", g.Unit, err)
	}
	progress.Set(string(g.Unit), "has Kubernetes "+p.Kubernetes)
	return nil
}
