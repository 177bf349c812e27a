// Package scale adds units to a model, and removes units, applications and machines from it.
package scale

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"coven/cli/artifacts"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/pending"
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
func AddUnits(ctx context.Context, m *model.Model, a Addition, progress progress.Reporter) (added []ledger.Unit, err error) {
	if err := m.Machines.Check(); err != nil {
		return nil, err
	}
	o, err := m.Observe(ctx)
	if err != nil {
		return nil, err
	}
	application, err := o.View.Application(a.App)
	if err != nil {
		return nil, err
	}
	if _, err := m.Artifacts.Agent(application.Role); err != nil {
		return nil, err
	}
	e := enrol.Job{Source: a.Source}
	if e.Payload, err = m.Payload(ctx, progress); err != nil {
		return nil, err
	}
	err = pending.FinishThen(ctx, m, progress, func() error {
		if o, err = m.ObserveLive(ctx); err != nil {
			return err
		}
		if err := enrol.AdoptUnknownHosts(ctx, m, a.Source, progress); err != nil {
			return err
		}
		places, err := place(m, o, a, progress)
		if err != nil || len(places) == 0 {
			return err
		}
		if err := reserve(ctx, m, a, places, &e); err != nil {
			return err
		}
		for _, g := range o.View.Grants {
			e.Members = append(e.Members, provider.Member{Grant: g, Answers: !o.Lost(g.Unit)})
		}
		enrolments, missed, err := e.Run(ctx, m, progress)
		if err == nil && len(enrolments) > 0 {
			// With no answer the units may be admitted or not; the next command finds out.
			if _, err = m.Propose(ctx, ledger.Proposal{Admit: enrolments}); err != nil && !api.IsFinal(err) {
				return fmt.Errorf("%w; %q then finishes or undoes this", err, m.Command("wait"))
			}
		}
		for _, enrolment := range enrolments {
			added = append(added, enrolment.Unit)
		}
		// An interrupt must not leave the work half done.
		if err := errors.Join(err, pending.Arrivals(context.WithoutCancel(ctx), m, progress)); err != nil {
			return err
		}
		return enrol.Partial(missed)
	})
	return added, err
}

// reserve takes numbers for the units and their machines, and writes the arrivals into the model's folder.
func reserve(ctx context.Context, m *model.Model, a Addition, places []placement, e *enrol.Job) error {
	existing := map[int]string{}
	for i, s := range places {
		if s.machine != "" {
			existing[i] = s.machine
		}
	}
	constraints, err := m.Machines.Constraints()
	if err != nil {
		return err
	}
	reservation := ledger.Reservation{ID: rand.Text(), App: a.App, Units: len(places), Machines: len(places) - len(existing)}
	l, err := m.Propose(ctx, ledger.Proposal{Reserve: &reservation})
	if err != nil {
		return err
	}
	taken, found := l.Reservation(reservation.ID)
	if !found {
		return errors.New("the masters have not kept the numbers for the new units; run the command again")
	}
	e.Arrivals, e.Spec, e.Ceph = number(l, reservation, taken, existing), l.Spec, artifacts.NeedsCeph(l.Spec) || l.UsesCeph()
	for i, arrival := range e.Arrivals {
		if s := places[i]; !s.shared {
			order := enrol.NewOrder(arrival, a.Source, s.host, constraints[a.App])
			order.Cloud = s.cloud
			e.Orders = append(e.Orders, order)
		}
	}
	m.State.Arrivals = append(m.State.Arrivals, e.Arrivals...)
	return m.Save()
}

// number gives the units of a reservation the numbers that it took.
func number(l ledger.Ledger, r ledger.Reservation, taken ledger.Reserved, existing map[int]string) []model.Arrival {
	arrivals, machine := make([]model.Arrival, r.Units), taken.FirstMachine
	for i := range arrivals {
		a := model.Arrival{Unit: ledger.NewUnit(r.App, taken.FirstUnit+i), Role: l.Spec.Applications[r.App].Role, Machine: existing[i]}
		if a.Machine == "" {
			a.Machine, a.Fresh = strconv.Itoa(machine), true
			machine++
		}
		arrivals[i] = a
	}
	return arrivals
}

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
