package scale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/cli/model"
	"coven/cli/pending"
	"coven/cli/progress"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

// Removal is units to take out of a model.
type Removal struct {
	Units []ledger.Grant
	// Force skips the drain, for machines that are dead.
	Force bool
	// KeepMachines cleans machines that become empty, and does not delete them.
	KeepMachines bool
}

// Proposal is what the masters are asked for.
func (r Removal) Proposal() ledger.Proposal {
	d := ledger.Departure{Force: r.Force}
	for _, g := range r.Units {
		d.Units = append(d.Units, g.Unit)
	}
	return ledger.Proposal{Depart: &d}
}

// Check refuses to start a drain that cannot end. Once a unit's removal has
// begun, the masters say what holds it up.
func (r Removal) Check(o model.Observation) error {
	for _, g := range r.Units {
		if now, granted := o.View.Grant(g.Unit); granted && now.Alive() && !r.Force && g.Role.IsNode() && len(o.Reachable) > 0 && o.Lost(g.Unit) {
			return fmt.Errorf("%s is lost, so its pods cannot be drained; start it, or pass --force if its machine is dead", g.Unit)
		}
	}
	return nil
}

// CancelRemoval has the masters keep units that they are still draining.
func CancelRemoval(ctx context.Context, m *model.Model, units []ledger.Unit, progress progress.Reporter) error {
	for _, unit := range units {
		if g, granted := m.Ledger().Grant(unit); granted && g.Alive() {
			progress.Note(string(unit) + " is not being removed")
		}
	}
	_, err := m.Propose(ctx, ledger.Proposal{Stay: units})
	return err
}

// StartRemoval has the masters remove units. They go on without this command.
func StartRemoval(ctx context.Context, m *model.Model, r Removal, progress progress.Reporter) error {
	return m.Exclusive(ctx, progress, func() error {
		o, err := m.ObserveLive(ctx)
		if err != nil {
			return err
		}
		if err := r.Check(o); err != nil {
			return err
		}
		for _, g := range r.Units {
			if leaving := (model.Departure{Unit: g.Unit, Role: g.Role, Machine: g.Machine}); !slices.Contains(m.State.Departures, leaving) && !o.View.IsRevoked(g.Unit) {
				m.State.Departures = append(m.State.Departures, leaving)
			}
		}
		kept := m.State.Kept
		for _, g := range r.Units {
			if r.KeepMachines && !slices.Contains(m.State.Kept, g.Machine) {
				m.State.Kept = append(m.State.Kept, g.Machine)
			}
		}
		if err := m.Save(); err != nil {
			return err
		}
		_, err = m.Propose(ctx, r.Proposal())
		if api.IsFinal(err) {
			m.State.Kept = kept
			return errors.Join(err, pending.Departures(ctx, m, progress))
		}
		return err
	})
}

// AwaitRemoval waits until the cluster has let go of the units, and then cleans
// or deletes their machines.
func AwaitRemoval(ctx context.Context, m *model.Model, units []ledger.Grant, timeout time.Duration, progress progress.Reporter) error {
	for deadline := time.Now().Add(timeout); ; {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		var left []string
		for _, g := range units {
			if now, granted := o.View.Grant(g.Unit); granted && now.Alive() {
				return fmt.Errorf("the removal of %s was called off; any other goes on", g.Unit)
			} else if granted {
				progress.Set(string(g.Unit), "leaving: "+o.DepartureOf(g.Unit))
				left = append(left, fmt.Sprintf("%s is not removed yet: %s", g.Unit, o.DepartureOf(g.Unit)))
			}
		}
		if left == nil {
			break
		}
		if time.Now().After(deadline) || !waiting.Sleep(ctx, model.PollEvery) {
			return fmt.Errorf("%s\nThe masters go on trying. Run the command again to wait longer, or add --force to skip the drain. To keep a node that is still draining, run: %s",
				strings.Join(left, "\n"), m.Command("remove-unit --cancel UNIT"))
		}
	}
	return m.Exclusive(ctx, progress, func() error { return pending.Departures(ctx, m, progress) })
}

// RemoveMachine deletes a machine that holds no unit, or cleans a host. With force, a
// remote machine that cannot be removed is forgotten.
func RemoveMachine(ctx context.Context, m *model.Model, id string, force bool, progress progress.Reporter) error {
	return pending.FinishThen(ctx, m, progress, func() error {
		for _, g := range m.Ledger().Grants {
			if g.Machine == id {
				return fmt.Errorf("machine %s holds %s; run: %s", id, g.Unit, m.Command("remove-unit "+string(g.Unit)))
			}
		}
		var err error
		if force {
			err = m.Machines.ForceRemove(ctx, id, progress)
		} else {
			err = m.Machines.Remove(ctx, id)
		}
		for _, r := range m.Ledger().Revoked {
			if err == nil && r.Machine == id {
				err = pending.ClearFence(ctx, m, r.Unit)
			}
		}
		return err
	})
}
