package model

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/relation"
)

const newMachine = "new"

// AddUnits adds n units to an application, and installs their agents. Each entry
// of to places one: "new", a machine's number, or a unit whose machine it shares.
func (m *Model) AddUnits(ctx context.Context, app string, n int, to []string, progress Progress) (added []relation.Unit, err error) {
	if err := m.CheckMachines(); err != nil {
		return nil, err
	}
	o, err := m.Observe(ctx)
	if err != nil {
		return nil, err
	}
	application, err := o.Application(app)
	if err != nil {
		return nil, err
	}
	if _, err := m.home.agent(application.Role); err != nil {
		return nil, err
	}
	p, err := m.Payload(ctx, progress)
	if err != nil {
		return nil, err
	}
	err = m.change(ctx, progress, func() error {
		if o, err = m.ObserveLive(ctx); err != nil {
			return err
		}
		existing, err := place(o, application.Role, to)
		if err != nil {
			return err
		}
		reservation := relation.Reservation{App: app, Units: n, Machines: n - len(existing)}
		l, err := m.Propose(ctx, relation.Proposal{Reserve: &reservation})
		if err != nil {
			return err
		}
		arrivals := number(l, reservation, existing)
		m.state.Arrivals = append(m.state.Arrivals, arrivals...)
		if err := m.save(); err != nil {
			return err
		}
		enrolments, err := m.enrol(ctx, arrivals, p, l.Spec.Cluster(), progress)
		if err == nil && (needsCeph(l.Spec) || l.UsesCeph()) {
			err = m.supplyCeph(ctx, machinesOf(arrivals), progress)
		}
		if err == nil {
			// With no answer the units may be admitted or not; the next command finds out.
			if _, err = m.Propose(ctx, relation.Proposal{Admit: enrolments}); err != nil && !api.IsFinal(err) {
				return fmt.Errorf("%w; %q then finishes or undoes this", err, m.command("wait"))
			}
		}
		for _, a := range arrivals {
			added = append(added, a.Unit)
		}
		// An interrupt must not leave the work half done.
		return errors.Join(err, m.settleArrivals(context.WithoutCancel(ctx), progress))
	})
	return added, err
}

// number gives the units of a reservation the numbers that it took.
func number(l relation.Ledger, r relation.Reservation, existing map[int]string) []arrival {
	arrivals, machine := make([]arrival, r.Units), l.NextMachine-r.Machines
	for i := range arrivals {
		a := arrival{Unit: relation.NewUnit(r.App, l.NextUnit[r.App]-r.Units+i), Role: l.Spec.Applications[r.App].Role, Machine: existing[i]}
		if a.Machine == "" {
			a.Machine, a.Fresh = strconv.Itoa(machine), true
			machine++
		}
		arrivals[i] = a
	}
	return arrivals
}

// place returns the existing machines that units go to, by their place in to.
func place(o Observation, role catalog.Role, to []string) (map[int]string, error) {
	existing, taken := map[int]string{}, map[string]bool{}
	for i, target := range to {
		if target == newMachine {
			continue
		}
		id, err := o.ResolveMachine(target)
		if err != nil {
			return nil, fmt.Errorf("cannot place a unit on %q: %w", target, err)
		}
		for _, g := range o.Grants {
			if g.Machine == id && g.Role.IsNode() == role.IsNode() {
				return nil, fmt.Errorf("machine %s holds %s, and has room for one node and one e2e unit; use another machine", id, g.Unit)
			}
		}
		if taken[id] {
			return nil, fmt.Errorf("machine %s is named twice, and has room for one unit of a kind", id)
		}
		existing[i], taken[id] = id, true
	}
	return existing, nil
}

// ResolveMachine finds the machine that an operator means by its number, or by
// one of its units.
func (o Observation) ResolveMachine(name string) (string, error) {
	if strings.Contains(name, "/") {
		g, err := o.Resolve(name)
		return g.Machine, err
	}
	if _, ok := o.Machine(name); !ok {
		return "", fmt.Errorf("model %s has no machine %q; give a unit such as worker/0, or a machine's number from \"coven status\"", o.Model, name)
	}
	return name, nil
}
