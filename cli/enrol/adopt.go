package enrol

import (
	"context"
	"slices"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
)

// UnitsOnUnknownHosts names the units on machines that another operator enrolled, or that a takeover did not reach.
func UnitsOnUnknownHosts(m *model.Model) (units []string) {
	if m.Store == nil {
		return nil
	}
	for _, g := range m.Ledger().Grants {
		if m.Machines.Unknown(g.Machine) && !slices.ContainsFunc(m.State.Arrivals, func(a model.Arrival) bool { return a.Unit == g.Unit }) {
			units = append(units, string(g.Unit))
		}
	}
	return units
}

// AdoptUnknownHosts looks among a command's hosts for the machines that the folder does not know.
func AdoptUnknownHosts(ctx context.Context, m *model.Model, s provider.Source, progress progress.Reporter) error {
	if s.Hosts == nil || UnitsOnUnknownHosts(m) == nil {
		return nil
	}
	if _, err := m.Machines.Adopt(ctx, s, progress); err != nil {
		return err
	}
	return m.Machines.Confirm()
}
