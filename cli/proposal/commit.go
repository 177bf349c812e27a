// Package proposal makes changes to the spec, previews them, and has the masters commit them.
package proposal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"coven/cli/ceph"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Commit has the masters commit a change to the spec, once the machines have what it needs.
func Commit(ctx context.Context, m *model.Model, p ledger.Proposal, progress progress.Reporter) error {
	o, err := m.ObserveLive(ctx)
	if err != nil {
		return err
	}
	next, err := ledger.Apply(o.View.Ledger, p)
	if err != nil {
		return err
	}
	if next.UsesCeph() && !o.View.UsesCeph() {
		if err := m.Artifacts.CheckDriver(next.Spec); err != nil {
			return err
		}
		if err := ceph.SupplyNodes(ctx, m, o, progress); err != nil {
			return err
		}
	}
	if cluster := next.Spec.Cluster(); cluster.DualStack() && !o.View.Spec.Cluster().DualStack() {
		if err := m.Locked(ctx, progress, func() error { return m.Machines.Provider.SupplyIPv6(ctx, cluster) }); err != nil {
			return err
		}
	}
	_, err = m.Propose(ctx, p)
	return err
}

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

// SetByHand returns the FromBundle of a proposal in which an operator sets options. It takes
// those options off the bundle's list, so that the next deploy keeps them even if their values did not change.
func SetByHand(l ledger.Ledger, app string, options []string) ledger.OptionNames {
	names := slices.DeleteFunc(slices.Clone(l.FromBundle[app]), func(name string) bool { return slices.Contains(options, name) })
	if len(names) == len(l.FromBundle[app]) {
		return nil
	}
	return ledger.OptionNames{app: names}
}

// Relation finds the relation that an operator means by two of APP[:ENDPOINT].
func Relation(l ledger.Ledger, a, b string) (spec.Relation, error) {
	type end struct {
		app, endpoint string
		charm         catalog.Charm
	}
	var ends [2]end
	for i, name := range []string{a, b} {
		e := &ends[i]
		e.app, e.endpoint, _ = strings.Cut(name, ":")
		app, err := l.Application(e.app)
		if err != nil {
			return spec.Relation{}, err
		}
		e.charm = catalog.ForRole(app.Role)
		if _, ok := e.charm.Endpoint(e.endpoint); !ok && e.endpoint != "" {
			return spec.Relation{}, fmt.Errorf("%s has no endpoint %q; leave it out, or use %s or %s", e.app, e.endpoint, catalog.KubeControl, catalog.CephClient)
		}
	}
	for _, pair := range [][2]end{{ends[0], ends[1]}, {ends[1], ends[0]}} {
		provider, requirer := pair[0], pair[1]
		if names := provider.charm.Serves(requirer.charm, provider.endpoint, requirer.endpoint); names != nil {
			return spec.Relation{Endpoint: names[0], Provider: provider.app, Requirer: requirer.app}, nil
		}
	}
	return spec.Relation{}, fmt.Errorf("%s and %s cannot be related; relate %s:%s to an application of workers or e2e units, or its %s to ceph-dev", a, b, l.Spec.MasterApp(), catalog.KubeControl, catalog.CephClient)
}
