package model

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"coven/cli/artifacts"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// Addition is units to add to an application.
type Addition struct {
	App string
	// Units is how many; zero means one on each free host.
	Units int
	// To places the first units, each on "new", a machine's number, a unit whose
	// machine it shares, "ssh:HOST" or "provider:NAME".
	To []string
	// Source has hosts for the units that To leaves to new machines.
	provider.Source
}

// AddUnits adds units and installs their agents. With a PartialError, some are added all the same.
func (m *Model) AddUnits(ctx context.Context, a Addition, progress progress.Reporter) (added []ledger.Unit, err error) {
	if err := m.Machines.Check(); err != nil {
		return nil, err
	}
	o, err := m.Observe(ctx)
	if err != nil {
		return nil, err
	}
	application, err := o.Application(a.App)
	if err != nil {
		return nil, err
	}
	if _, err := m.Artifacts.Agent(application.Role); err != nil {
		return nil, err
	}
	e := enrolling{source: a.Source}
	if e.payload, err = m.Payload(ctx, progress); err != nil {
		return nil, err
	}
	err = m.change(ctx, progress, func() error {
		if o, err = m.ObserveLive(ctx); err != nil {
			return err
		}
		if err := m.adoptStrangers(ctx, a.Source, progress); err != nil {
			return err
		}
		spots, err := m.spots(o, a, progress)
		if err != nil || len(spots) == 0 {
			return err
		}
		if err := m.reserve(ctx, a, spots, &e); err != nil {
			return err
		}
		for _, g := range o.Grants {
			e.members = append(e.members, provider.Member{Grant: g, Answers: !o.Lost(g.Unit)})
		}
		enrolments, missed, err := e.run(ctx, m, progress)
		if err == nil && len(enrolments) > 0 {
			// With no answer the units may be admitted or not; the next command finds out.
			if _, err = m.Propose(ctx, ledger.Proposal{Admit: enrolments}); err != nil && !api.IsFinal(err) {
				return fmt.Errorf("%w; %q then finishes or undoes this", err, m.command("wait"))
			}
		}
		for _, enrolment := range enrolments {
			added = append(added, enrolment.Unit)
		}
		// An interrupt must not leave the work half done.
		if err := errors.Join(err, m.settleArrivals(context.WithoutCancel(ctx), progress)); err != nil {
			return err
		}
		return partial(missed)
	})
	return added, err
}

// reserve takes numbers for the units and their machines, and notes the work that is to come.
func (m *Model) reserve(ctx context.Context, a Addition, spots []spot, e *enrolling) error {
	existing := map[int]string{}
	for i, s := range spots {
		if s.machine != "" {
			existing[i] = s.machine
		}
	}
	constraints, err := m.Machines.Constraints()
	if err != nil {
		return err
	}
	reservation := ledger.Reservation{ID: rand.Text(), App: a.App, Units: len(spots), Machines: len(spots) - len(existing)}
	l, err := m.Propose(ctx, ledger.Proposal{Reserve: &reservation})
	if err != nil {
		return err
	}
	taken, found := l.Reservation(reservation.ID)
	if !found {
		return errors.New("the masters have not kept the numbers for the new units; run the command again")
	}
	e.arrivals, e.spec, e.ceph = number(l, reservation, taken, existing), l.Spec, artifacts.NeedsCeph(l.Spec) || l.UsesCeph()
	for i, arrival := range e.arrivals {
		if s := spots[i]; !s.shared {
			order := newOrder(arrival, a.Source, s.host, constraints[a.App])
			order.Cloud = s.cloud
			e.orders = append(e.orders, order)
		}
	}
	m.state.Arrivals = append(m.state.Arrivals, e.arrivals...)
	return m.save()
}

// number gives the units of a reservation the numbers that it took.
func number(l ledger.Ledger, r ledger.Reservation, taken ledger.Reserved, existing map[int]string) []arrival {
	arrivals, machine := make([]arrival, r.Units), taken.FirstMachine
	for i := range arrivals {
		a := arrival{Unit: ledger.NewUnit(r.App, taken.FirstUnit+i), Role: l.Spec.Applications[r.App].Role, Machine: existing[i]}
		if a.Machine == "" {
			a.Machine, a.Fresh = strconv.Itoa(machine), true
			machine++
		}
		arrivals[i] = a
	}
	return arrivals
}
