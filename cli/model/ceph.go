package model

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider/local"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/storage"
	"coven/shared/version"
)

// needsCeph reports whether any agent will want Ceph's packages.
func needsCeph(s spec.Spec) bool {
	for _, app := range s.Applications {
		if app.Role == catalog.Ceph {
			return true
		}
	}
	return s.WantsCeph()
}

func (h Home) driver() string { return filepath.Join(h.Programs, storage.Program) }

func (h Home) checkDriver(s spec.Spec) error {
	if needsCeph(s) && !host.Exists(h.driver()) {
		if version.IsRelease() {
			return fmt.Errorf("this release has no %s, in %s; build it with \"make ceph\" in Coven's source, and put it there", storage.Program, h.Programs)
		}
		return h.missingProgram(storage.Program, "ceph")
	}
	return nil
}

// CephPackages returns the folder that local machines install Ceph from, and
// fills it if need be. That needs root, or local.Elevate.
func (h Home) CephPackages(ctx context.Context, progress Progress) (string, error) {
	names := slices.Concat(storage.ClientPackages(), storage.ServerPackages())
	return local.BuildPackages(ctx, h.Cache, names, func(line string) { progress.Set("Ceph's packages", line) })
}

// offerCeph puts the packages in reach of local machines. Remote ones have sources of their own.
func (m *Model) offerCeph(ctx context.Context, progress Progress) error {
	if !m.isLocal() {
		return nil
	}
	dir, err := m.home.CephPackages(ctx, progress)
	if err != nil {
		return err
	}
	return m.Machines.Local.OfferPackages(ctx, dir)
}

func (m *Model) supplyDriver(ctx context.Context, machine string, show install.Meter) error {
	if _, err := m.output(ctx, machine, nil, "test", "-x", host.Bin(storage.Program)); err == nil {
		return nil
	}
	driver, err := install.Open(m.home.driver())
	if err != nil {
		return err
	}
	return m.installer(machine).Copy(ctx, driver, show)
}

// supplyNodes gives the packages and the driver to the nodes that run now.
func (m *Model) supplyNodes(ctx context.Context, o Observation, progress Progress) error {
	return m.locked(ctx, progress, func() error {
		if err := m.offerCeph(ctx, progress); err != nil {
			return err
		}
		copies, ctx := errgroup.WithContext(ctx)
		copies.SetLimit(parallel)
		for _, g := range o.Nodes() {
			if machine, _ := o.Machine(g.Machine); machine.Running && g.Alive() && (machine.Login == "" || !o.Lost(g.Unit)) {
				copies.Go(func() error { return m.supplyDriver(ctx, g.Machine, newMeter(progress, g.Unit, g.Machine)) })
			}
		}
		return copies.Wait()
	})
}

// MendCeph supplies the nodes that were off when Ceph came.
func (m *Model) MendCeph(ctx context.Context, o Observation, progress Progress) error {
	lacking := func(g ledger.Grant) bool {
		return o.Records[g.Unit].Ceph == nil && o.Records[g.Unit].Status.State == relation.Blocked
	}
	if !o.UsesCeph() || !slices.ContainsFunc(o.Nodes(), lacking) {
		return nil
	}
	if err := m.home.checkDriver(o.Spec); err != nil {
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
