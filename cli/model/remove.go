package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/relation"
)

// Removal is units to take out of a model.
type Removal struct {
	Units []relation.Grant
	// Force skips the drain, for machines that are dead.
	Force bool
	// KeepMachines cleans machines that become empty, and does not delete them.
	KeepMachines bool
}

// StartRemoval has the masters remove units. They go on without this command.
func (m *Model) StartRemoval(ctx context.Context, r Removal, progress Progress) error {
	return m.change(ctx, progress, func() error {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		d := relation.Departure{Force: r.Force}
		for _, g := range r.Units {
			if _, granted := o.Grant(g.Unit); granted && !r.Force && g.Role.IsNode() && o.Lost(g.Unit) {
				return fmt.Errorf("%s is lost, so its pods cannot be drained; start it, or pass --force if its machine is dead", g.Unit)
			}
			d.Units = append(d.Units, g.Unit)
			m.state.Departures = slices.DeleteFunc(m.state.Departures, func(d departure) bool { return d.Unit == g.Unit })
			m.state.Departures = append(m.state.Departures, departure{g.Unit, g.Role, g.Machine, r.KeepMachines})
		}
		if err := m.save(); err != nil {
			return err
		}
		_, err = m.Propose(ctx, relation.Proposal{Depart: &d})
		if api.IsFinal(err) {
			return errors.Join(err, m.settleDepartures(ctx, progress))
		}
		return err
	})
}

// AwaitRemoval waits until the cluster has let go of the units, and then cleans
// or deletes their machines.
func (m *Model) AwaitRemoval(ctx context.Context, units []relation.Grant, timeout time.Duration, progress Progress) error {
	for deadline := time.Now().Add(timeout); ; {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		var left []string
		for _, g := range units {
			if !o.IsRevoked(g.Unit) {
				progress.Set(string(g.Unit), "leaving: "+o.DepartureOf(g.Unit))
				left = append(left, fmt.Sprintf("%s is not removed yet: %s", g.Unit, o.DepartureOf(g.Unit)))
			}
		}
		if left == nil {
			break
		}
		if time.Now().After(deadline) || !sleep(ctx, pollEvery) {
			return fmt.Errorf("%s\nThe masters go on trying. Run the command again to wait longer, or add --force to skip the drain", strings.Join(left, "\n"))
		}
	}
	return m.change(ctx, progress, func() error { return m.settleDepartures(ctx, progress) })
}

// settleDepartures deals with the machines of the units that are gone.
func (m *Model) settleDepartures(ctx context.Context, progress Progress) error {
	var errs []error
	m.state.Departures = slices.DeleteFunc(m.state.Departures, func(d departure) bool {
		if g, granted := m.Ledger().Grant(d.Unit); granted {
			// The masters never took this removal on.
			return g.Life == relation.Alive
		}
		if err := m.release(ctx, d); err != nil {
			errs = append(errs, fmt.Errorf("%s has left the cluster, but its machine is not cleaned: %w", d.Unit, err))
			return false
		}
		progress.Set(string(d.Unit), "removed")
		return true
	})
	return errors.Join(append(errs, m.save())...)
}

// release takes a unit that has no grant off its machine.
func (m *Model) release(ctx context.Context, d departure) error {
	others := m.Ledger().Select(func(g relation.Grant) bool { return g.Machine == d.Machine })
	if len(others) == 0 && !d.KeepMachine {
		return m.Machines.Remove(ctx, d.Machine)
	}
	machines, err := m.Machines.Machines(ctx)
	if err != nil {
		return err
	}
	// On a machine that is off, the agent cleans up when it hears of its removal.
	if machine, _ := (Observation{Machines: machines}).Machine(d.Machine); !machine.Running {
		return nil
	}
	// The machine may have got another unit of this kind since.
	if slices.ContainsFunc(others, func(g relation.Grant) bool { return g.Role.IsNode() == d.Role.IsNode() }) {
		return nil
	}
	agent := host.Bin(d.Role.Agent())
	_, err = m.output(ctx, d.Machine, nil, "sh", "-c", `test ! -e "$0" || exec "$0" uninstall --force`, agent)
	return err
}

// RemoveMachine deletes a machine that holds no unit.
func (m *Model) RemoveMachine(ctx context.Context, id string, progress Progress) error {
	return m.change(ctx, progress, func() error {
		for _, g := range m.Ledger().Grants {
			if g.Machine == id {
				return fmt.Errorf("machine %s holds %s; run \"coven remove-unit %[2]s\"", id, g.Unit)
			}
		}
		return m.Machines.Remove(ctx, id)
	})
}
