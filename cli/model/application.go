package model

import (
	"context"
	"fmt"

	"coven/cli/bundle"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// NewApplication makes the proposal that adds an application to a model, related to its masters.
func NewApplication(l ledger.Ledger, name string, app spec.Application) (ledger.Proposal, error) {
	p := ledger.Proposal{Base: l.Spec.Revision, Secrets: spec.Secrets{}}
	if _, exists := l.Spec.Applications[name]; exists {
		return p, fmt.Errorf("model %s has an application %s already; choose another name, or run: %s", l.Model, name, l.Command("add-unit "+name))
	}
	master := l.Spec.MasterApp()
	p.Relate = &spec.Relation{Endpoint: catalog.KubeControl, Provider: master, Requirer: name}
	switch app.Role {
	case catalog.Master:
		return p, fmt.Errorf("%s runs the control plane of model %s already; for more masters, run: %s", master, l.Model, l.Command("add-unit "+master))
	case catalog.Ceph:
		p.Relate = &spec.Relation{Endpoint: catalog.CephClient, Provider: name, Requirer: master}
	}
	if faults := app.Check(name); len(faults) > 0 {
		return p, faults[0]
	}
	p.Configure = &ledger.Configuration{App: name, Application: app.Seal(p.Secrets)}
	return p, nil
}

// CheckAddition refuses units that have no place, before their application is added by p.
func (m *Model) CheckAddition(o Observation, p ledger.Proposal, a Addition, progress progress.Reporter) (err error) {
	if err := m.Machines.CheckSource(a.Source); err != nil {
		return err
	}
	if o.Ledger, err = ledger.Apply(o.Ledger, p); err != nil || a.Units == 0 {
		return err
	}
	if _, err := ledger.Apply(o.Ledger, ledger.Proposal{Reserve: &ledger.Reservation{App: a.App, Units: a.Units}}); err != nil {
		return err
	}
	_, err = m.spots(o, a, progress)
	return err
}

// Constrain sets the size of an application's new machines.
func (m *Model) Constrain(app string, c provider.Constraints, s provider.Source, progress progress.Reporter) error {
	if !m.Machines.Provider.Traits().KeepsConstraints {
		progress.Note("WARNING constraints have no effect with provider " + m.Machines.Name() + ", which cannot choose the size of machines")
		return nil
	}
	return m.Machines.Provider.Configure(s, map[string]provider.Constraints{app: c})
}

// RemoveApplication takes an application whose units have left out of the spec.
func (m *Model) RemoveApplication(ctx context.Context, name string) error {
	_, err := m.Propose(ctx, ledger.Proposal{Remove: name})
	return err
}

// Export describes the model as a bundle.
func (m *Model) Export() (bundle.Exported, error) {
	constraints, err := m.Machines.Constraints()
	return bundle.Export(m.Ledger(), constraints), err
}
