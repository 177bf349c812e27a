package restore

import (
	"context"
	"errors"
	"slices"

	"coven/cli/artifacts"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/ledger"
)

// restoreOrders asks for the machines of a restore's new units.
func orderReplacements(m *model.Model, r Request, w *survey, arrivals []model.Arrival) (orders []provider.Order, err error) {
	constraints, err := m.Machines.Constraints()
	if err != nil {
		return nil, err
	}
	fresh := slices.DeleteFunc(slices.Clone(arrivals), func(a model.Arrival) bool { return !a.Fresh })
	var apps []string
	for _, a := range fresh {
		apps = append(apps, a.Unit.App())
	}
	seats := enrol.AssignHosts(apps, w.free)
	if err := enrol.TooFewHosts(apps, seats); err != nil && m.Machines.NeedsHosts() {
		return nil, err
	}
	for i, a := range fresh {
		orders = append(orders, enrol.NewOrder(a, r.Source, seats[i], constraints[apps[i]]))
	}
	return orders, nil
}

// enrolReplacements fails if any machine is left out, since the restore cannot add it later.
func enrolReplacements(ctx context.Context, m *model.Model, r Request, w *survey, arrivals []model.Arrival, base provider.Base, progress progress.Reporter) (_ []ledger.Enrolment, err error) {
	s := w.Newest.Spec
	e := enrol.Job{Source: r.Source, Arrivals: arrivals, Payload: base.Payload, Spec: s, Ceph: artifacts.NeedsCeph(s) || w.Newest.UsesCeph()}
	for _, g := range w.Newest.Select(w.stays) {
		e.Members = append(e.Members, provider.Member{Grant: g})
	}
	if e.Orders, err = orderReplacements(m, r, w, arrivals); err == nil {
		err = m.Machines.Provider.SetUp(ctx, base, s.Cluster())
	}
	if err != nil {
		return nil, err
	}
	enrolments, missed, err := e.Run(ctx, m, progress)
	return enrolments, errors.Join(missed, err)
}
