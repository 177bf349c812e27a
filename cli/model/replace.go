package model

import (
	"context"
	"errors"
	"slices"

	"coven/cli/artifacts"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/ledger"
)

// restoreOrders asks for the machines of a restore's new units.
func (m *Model) restoreOrders(r Restoration, w *wreck, arrivals []arrival) (orders []provider.Order, err error) {
	constraints, err := m.Machines.Constraints()
	if err != nil {
		return nil, err
	}
	fresh := slices.DeleteFunc(slices.Clone(arrivals), func(a arrival) bool { return !a.Fresh })
	var apps []string
	for _, a := range fresh {
		apps = append(apps, a.Unit.App())
	}
	seats := seat(apps, w.free)
	if err := tooFew(apps, seats); err != nil && m.Machines.NeedsHosts() {
		return nil, err
	}
	for i, a := range fresh {
		orders = append(orders, newOrder(a, r.Source, seats[i], constraints[apps[i]]))
	}
	return orders, nil
}

// enrolReplacements fails if any machine is left out, since the restore cannot add it later.
func (m *Model) enrolReplacements(ctx context.Context, r Restoration, w *wreck, arrivals []arrival, base provider.Base, progress progress.Reporter) (_ []ledger.Enrolment, err error) {
	s := w.Newest.Spec
	e := enrolling{source: r.Source, arrivals: arrivals, payload: base.Payload, spec: s, ceph: artifacts.NeedsCeph(s) || w.Newest.UsesCeph()}
	for _, g := range w.Newest.Select(w.stays) {
		e.members = append(e.members, provider.Member{Grant: g})
	}
	if e.orders, err = m.restoreOrders(r, w, arrivals); err == nil {
		err = m.Machines.Provider.SetUp(ctx, base, s.Cluster())
	}
	if err != nil {
		return nil, err
	}
	enrolments, missed, err := e.run(ctx, m, progress)
	return enrolments, errors.Join(missed, err)
}
