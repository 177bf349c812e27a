package model

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"coven/cli/progress"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
)

func (m *Model) supplyDriver(ctx context.Context, machine string, show install.Meter) error {
	if _, err := m.Machines.Machine(machine).Run(ctx, nil, "test", "-x", host.Bin(storage.Program)); err == nil {
		return nil
	}
	driver, err := install.Open(m.Artifacts.Driver())
	if err != nil {
		return err
	}
	return m.Machines.Machine(machine).Installer().Copy(ctx, driver, show)
}

// supplyNodes gives the packages and the driver to the nodes that run now.
func (m *Model) supplyNodes(ctx context.Context, o Observation, progress progress.Reporter) error {
	return m.locked(ctx, progress, func() error {
		if err := m.Machines.Provider.SupplyCeph(ctx, progress); err != nil {
			return err
		}
		copies, ctx := errgroup.WithContext(ctx)
		copies.SetLimit(parallel)
		for _, g := range o.Nodes() {
			if machine, _ := o.Machine(g.Machine); machine.Running && g.Alive() && (machine.PowerKnown() || !o.Lost(g.Unit)) {
				copies.Go(func() error {
					return m.supplyDriver(ctx, g.Machine, m.Machines.Machine(g.Machine).Meter(progress, g.Unit))
				})
			}
		}
		return copies.Wait()
	})
}

// MendCeph supplies the nodes that were off when Ceph came.
func (m *Model) MendCeph(ctx context.Context, o Observation, progress progress.Reporter) error {
	lacking := func(g ledger.Grant) bool {
		return o.Records[g.Unit].Ceph == nil && o.Records[g.Unit].Status.State == relation.Blocked
	}
	if !o.UsesCeph() || !slices.ContainsFunc(o.Nodes(), lacking) {
		return nil
	}
	if err := m.Artifacts.CheckDriver(o.Spec); err != nil {
		return err
	}
	return m.supplyNodes(ctx, o, progress)
}

// clearFence is for a unit whose machine was deleted or cleaned, and so holds no mount.
func (m *Model) clearFence(ctx context.Context, unit ledger.Unit) (err error) {
	if slices.ContainsFunc(m.Ledger().Fences, func(f ledger.Fence) bool { return f.Unit == unit }) {
		_, err = m.Propose(ctx, ledger.Proposal{Clear: unit})
	}
	return err
}
