package pending

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
)

// Arrivals installs the agents of the new units that got a grant, and removes what was made for the others.
func Arrivals(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	l := m.Ledger()
	results := provider.Each(transfer.AtOnce, m.State.Arrivals, func(_ int, a model.Arrival) error {
		if g, granted := l.Grant(a.Unit); granted {
			return installAgent(ctx, m, g, progress)
		}
		if !l.IsRevoked(a.Unit) {
			progress.Set(string(a.Unit), "not added; taking back what was made for it")
		}
		return release(ctx, m, model.Departure{Unit: a.Unit, Role: a.Role, Machine: a.Machine}, a.Fresh, progress)
	})
	var failed []model.Arrival
	var errs []error
	for i, a := range m.State.Arrivals {
		if results[i] != nil {
			failed, errs = append(failed, a), append(errs, fmt.Errorf("cannot install %s: %w", a.Unit, results[i]))
		}
	}
	founder, _ := l.Holder(l.Founder)
	if !slices.ContainsFunc(failed, func(a model.Arrival) bool { return a.Unit == founder.Unit }) {
		m.State.ModelSeed, m.State.Secrets = nil, nil
	}
	m.State.Arrivals = failed
	return errors.Join(append(errs, m.Save())...)
}

func installAgent(ctx context.Context, m *model.Model, g ledger.Grant, progress progress.Reporter) error {
	in := api.Installation{Unit: g.Unit, ModelKey: m.State.ModelKey, GossipKey: m.State.GossipKey, Ledger: m.Store.SignedLedger()}
	if g.Key == m.Ledger().Founder {
		in.ModelSeed, in.Secrets = m.State.ModelSeed, m.State.Secrets
	}
	if err := m.Machines.Machine(g.Machine).Installer().Enlist(ctx, g.Role, in); err != nil {
		return err
	}
	progress.Set(string(g.Unit), "agent installed")
	// The agent is at work already while the copies reach the disk.
	_, err := m.Machines.Machine(g.Machine).Run(ctx, nil, "find", host.Root, "-ignore_readdir_race", "!", "-name", ".*", "-exec", "sync", "{}", "+")
	return err
}
