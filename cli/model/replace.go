package model

import (
	"context"
	"errors"
	"slices"

	"coven/cli/provider/remote"
	"coven/shared/ledger"
)

// restoreOrders asks for the machines of a restore's new units, unless they are local ones.
func (m *Model) restoreOrders(r Restoration, w *wreck, arrivals []arrival) (orders, error) {
	if m.isLocal() {
		return nil, nil
	}
	settings, err := m.Machines.Remote.Settings()
	if err != nil {
		return nil, err
	}
	fresh := slices.DeleteFunc(slices.Clone(arrivals), func(a arrival) bool { return !a.Fresh })
	var apps []string
	for _, a := range fresh {
		apps = append(apps, a.Unit.App())
	}
	seats := seat(apps, w.free)
	if err := tooFew(apps, seats); err != nil && m.Provider() == remote.SSH {
		return nil, err
	}
	all := orders{}
	for i, a := range fresh {
		all[a.Machine] = r.order(a, seats[i], m.Provider(), settings.Constraints[apps[i]])
	}
	return all, nil
}

// enrolReplacements needs all of them, since the restore that follows is not repeated.
func (m *Model) enrolReplacements(ctx context.Context, r Restoration, w *wreck, arrivals []arrival, p parts, progress Progress) (_ []ledger.Enrolment, err error) {
	s := w.Newest.Spec
	e := enrolling{Model: m, arrivals: arrivals, payload: p.payload, spec: s, ceph: needsCeph(s) || w.Newest.UsesCeph(), progress: progress}
	e.members = membersOf(w.Newest.Select(w.stays), func(ledger.Unit) bool { return false })
	if e.orders, err = m.restoreOrders(r, w, arrivals); err == nil && m.isLocal() {
		err = m.prepareLocal(ctx, p, s.Cluster())
	}
	if err != nil {
		return nil, err
	}
	enrolments, err := e.run(ctx)
	return enrolments, errors.Join(append(e.misses(), err)...)
}
