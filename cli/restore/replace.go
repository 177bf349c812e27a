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

// orderReplacements asks for the machines of a restore's new units.
func orderReplacements(m *model.Model, r Request, found *survey, arrivals []model.Arrival) (orders []provider.Order, err error) {
	constraints, err := m.Machines.Constraints()
	if err != nil {
		return nil, err
	}
	fresh := slices.DeleteFunc(slices.Clone(arrivals), func(a model.Arrival) bool { return !a.Fresh })
	var apps []string
	for _, a := range fresh {
		apps = append(apps, a.Unit.App())
	}
	assigned := enrol.AssignHosts(apps, found.free)
	if err := enrol.TooFewHosts(apps, assigned); err != nil && m.Machines.NeedsHosts() {
		return nil, err
	}
	for i, a := range fresh {
		orders = append(orders, enrol.NewOrder(a, r.Source, assigned[i], constraints[apps[i]]))
	}
	return orders, nil
}

// enrolReplacements fails if any machine is left out, since the restore cannot add it later.
func enrolReplacements(ctx context.Context, m *model.Model, r Request, found *survey, arrivals []model.Arrival, base provider.Base, progress progress.Reporter) (_ []ledger.Enrolment, err error) {
	s := found.Newest.Spec
	e := enrol.Job{Source: r.Source, Arrivals: arrivals, Payload: base.Payload, Spec: s, Ceph: artifacts.NeedsCeph(s) || found.Newest.UsesCeph()}
	for _, g := range found.Newest.Select(found.stays) {
		e.Members = append(e.Members, provider.Member{Grant: g})
	}
	if e.Orders, err = orderReplacements(m, r, found, arrivals); err == nil {
		err = m.Machines.Provider.SetUp(ctx, base, s.Cluster())
	}
	if err != nil {
		return nil, err
	}
	enrolments, missed, err := e.Run(ctx, m, progress)
	return enrolments, errors.Join(missed, err)
}
