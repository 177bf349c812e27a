// Package ceph gives nodes Ceph's packages and the storage driver.
package ceph

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/transfer"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
)

// SupplyDriver copies the storage driver to a machine that has none.
func SupplyDriver(ctx context.Context, m *model.Model, machine string, show install.Meter) error {
	if _, err := m.Machines.Machine(machine).Run(ctx, nil, "test", "-x", host.Bin(storage.Program)); err == nil {
		return nil
	}
	driver, err := install.Open(m.Artifacts.Driver())
	if err != nil {
		return err
	}
	return m.Machines.Machine(machine).Installer().Copy(ctx, driver, show)
}

// SupplyNodes gives the packages and the driver to the nodes that run now.
func SupplyNodes(ctx context.Context, m *model.Model, o model.Observation, progress progress.Reporter) error {
	return m.Locked(ctx, progress, func() error {
		if err := m.Machines.Provider.SupplyCeph(ctx, progress); err != nil {
			return err
		}
		copies, ctx := errgroup.WithContext(ctx)
		copies.SetLimit(transfer.AtOnce)
		for _, g := range o.View.Nodes() {
			if machine, _ := o.Machine(g.Machine); machine.Running && g.Alive() && (machine.PowerKnown() || !o.Lost(g.Unit)) {
				copies.Go(func() error {
					return SupplyDriver(ctx, m, g.Machine, m.Machines.Machine(g.Machine).Meter(progress, g.Unit))
				})
			}
		}
		return copies.Wait()
	})
}

// Repair supplies the nodes whose machines were off when Ceph was connected.
func Repair(ctx context.Context, m *model.Model, o model.Observation, progress progress.Reporter) error {
	lacking := func(g ledger.Grant) bool {
		return o.View.Records[g.Unit].Ceph == nil && o.View.Records[g.Unit].Status.State == relation.Blocked
	}
	if !o.View.UsesCeph() || !slices.ContainsFunc(o.View.Nodes(), lacking) {
		return nil
	}
	if err := m.Artifacts.CheckDriver(o.View.Spec); err != nil {
		return err
	}
	return SupplyNodes(ctx, m, o, progress)
}
