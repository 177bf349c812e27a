// Package upgrade moves a model to another payload.
package upgrade

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"coven/cli/artifacts"
	"coven/cli/model"
	"coven/cli/pending"
	"coven/cli/progress"
	"coven/cli/transfer"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/payload"
)

// Check refuses an upgrade that the masters would refuse, as far as the payloads on this host can tell.
func Check(m *model.Model, o model.Observation, to *payload.Payload) error {
	err := payload.CheckCluster(o.View, to.Manifest, func(id string) *payload.Payload {
		from, _ := m.Artifacts.FindPayload(m.State.Payload, id)
		return from
	})
	if err != nil {
		return err
	}
	for _, g := range o.View.Nodes() {
		if app := g.Unit.App(); !o.View.Spec.Controlled(app) {
			return fmt.Errorf("%s has no %s relation, so its nodes would fall behind; relate it, or remove its units", app, catalog.KubeControl)
		}
	}
	return artifacts.CheckParts(to, o.View.Spec)
}

// Run copies a payload to every node, and has the masters roll it out. It is
// safe to repeat, and then also resumes a rollout that halted.
func Run(ctx context.Context, m *model.Model, to *payload.Payload, progress progress.Reporter) error {
	return pending.FinishThen(ctx, m, progress, func() error {
		o, err := m.ObserveLive(ctx)
		if err != nil {
			return err
		}
		if err := Check(m, o, to); err != nil {
			return err
		}
		nodes := o.View.Select(func(g ledger.Grant) bool {
			bag := o.View.Records[g.Unit].Rollout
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
		copies.SetLimit(transfer.AtOnce)
		for _, g := range nodes {
			copies.Go(func() error { return m.Machines.Machine(g.Machine).AddPayload(copying, g, to, progress) })
		}
		if err := copies.Wait(); err != nil {
			return fmt.Errorf("%w; nothing was changed, and running the command again goes on", err)
		}
		if _, err := m.Propose(ctx, ledger.Proposal{Base: o.View.Spec.Revision, Upgrade: to.ID, Resume: true}); err != nil {
			return err
		}
		m.State.Payload = to.Dir
		return m.Save()
	})
}
