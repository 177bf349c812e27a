package scale

import (
	"context"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/ledger"
)

// CheckAddition refuses units that have no place, before their application is added by p.
func CheckAddition(m *model.Model, o model.Observation, p ledger.Proposal, a Addition, progress progress.Reporter) (err error) {
	if err := m.Machines.CheckSource(a.Source); err != nil {
		return err
	}
	if o.View.Ledger, err = ledger.Apply(o.View.Ledger, p); err != nil || a.Units == 0 {
		return err
	}
	if _, err := ledger.Apply(o.View.Ledger, ledger.Proposal{Reserve: &ledger.Reservation{App: a.App, Units: a.Units}}); err != nil {
		return err
	}
	_, err = place(m, o, a, progress)
	return err
}

// Constrain sets the size of an application's new machines.
func Constrain(m *model.Model, app string, c provider.Constraints, s provider.Source, progress progress.Reporter) error {
	if !m.Machines.Provider.Traits().KeepsConstraints {
		progress.Note("WARNING constraints have no effect with provider " + m.Machines.Name() + ", which cannot choose the size of machines")
		return nil
	}
	return m.Machines.Provider.Configure(s, map[string]provider.Constraints{app: c})
}

// RemoveApplication removes an application from the spec, once its units have left.
func RemoveApplication(ctx context.Context, m *model.Model, name string) error {
	_, err := m.Propose(ctx, ledger.Proposal{Remove: name})
	return err
}
