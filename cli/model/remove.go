package model

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/host"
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
func (r Removal) Check(o Observation) error {
	for _, g := range r.Units {
		if now, granted := o.Grant(g.Unit); granted && now.Alive() && !r.Force && g.Role.IsNode() && len(o.Alive) > 0 && o.Lost(g.Unit) {
			return fmt.Errorf("%s is lost, so its pods cannot be drained; start it, or pass --force if its machine is dead", g.Unit)
		}
	}
	return nil
}

// CancelRemoval has the masters keep units that they are still draining.
func (m *Model) CancelRemoval(ctx context.Context, units []ledger.Unit, progress progress.Reporter) error {
	for _, unit := range units {
		if g, granted := m.Ledger().Grant(unit); granted && g.Alive() {
			progress.Note(string(unit) + " is not being removed")
		}
	}
	_, err := m.Propose(ctx, ledger.Proposal{Stay: units})
	return err
}

// StartRemoval has the masters remove units. They go on without this command.
func (m *Model) StartRemoval(ctx context.Context, r Removal, progress progress.Reporter) error {
	return m.exclusive(ctx, progress, func() error {
		o, err := m.ObserveLive(ctx)
		if err != nil {
			return err
		}
		if err := r.Check(o); err != nil {
			return err
		}
		for _, g := range r.Units {
			if leaving := (departure{g.Unit, g.Role, g.Machine}); !slices.Contains(m.state.Departures, leaving) && !o.IsRevoked(g.Unit) {
				m.state.Departures = append(m.state.Departures, leaving)
			}
		}
		kept := m.state.Kept
		for _, g := range r.Units {
			if r.KeepMachines && !slices.Contains(m.state.Kept, g.Machine) {
				m.state.Kept = append(m.state.Kept, g.Machine)
			}
		}
		if err := m.save(); err != nil {
			return err
		}
		_, err = m.Propose(ctx, r.Proposal())
		if api.IsFinal(err) {
			m.state.Kept = kept
			return errors.Join(err, m.settleDepartures(ctx, progress))
		}
		return err
	})
}

// AwaitRemoval waits until the cluster has let go of the units, and then cleans
// or deletes their machines.
func (m *Model) AwaitRemoval(ctx context.Context, units []ledger.Grant, timeout time.Duration, progress progress.Reporter) error {
	for deadline := time.Now().Add(timeout); ; {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		var left []string
		for _, g := range units {
			if now, granted := o.Grant(g.Unit); granted && now.Alive() {
				return fmt.Errorf("the removal of %s was called off; any other goes on", g.Unit)
			} else if granted {
				progress.Set(string(g.Unit), "leaving: "+o.DepartureOf(g.Unit))
				left = append(left, fmt.Sprintf("%s is not removed yet: %s", g.Unit, o.DepartureOf(g.Unit)))
			}
		}
		if left == nil {
			break
		}
		if time.Now().After(deadline) || !waiting.Sleep(ctx, pollEvery) {
			return fmt.Errorf("%s\nThe masters go on trying. Run the command again to wait longer, or add --force to skip the drain. To keep a node that is still draining, run: %s",
				strings.Join(left, "\n"), m.command("remove-unit --cancel UNIT"))
		}
	}
	return m.exclusive(ctx, progress, func() error { return m.settleDepartures(ctx, progress) })
}

// settleDepartures deals with the machines of the units that are gone.
func (m *Model) settleDepartures(ctx context.Context, progress progress.Reporter) error {
	var errs []error
	m.state.Departures = slices.DeleteFunc(m.state.Departures, func(d departure) bool {
		if g, granted := m.Ledger().Grant(d.Unit); granted {
			// The masters never took this removal on, or it was called off.
			return g.Alive()
		}
		if err := m.release(ctx, d, true, progress); err != nil {
			errs = append(errs, fmt.Errorf("%s has left the cluster, but its machine is not cleaned: %w", d.Unit, err))
			return false
		}
		progress.Set(string(d.Unit), "removed")
		return true
	})
	return errors.Join(append(errs, m.save())...)
}

// release takes a unit that has no grant off its machine. With mayDelete, a
// machine that is then empty goes too, unless it is one to keep.
func (m *Model) release(ctx context.Context, d departure, mayDelete bool, progress progress.Reporter) error {
	if m.Machines.Unknown(d.Machine) && m.Ledger().IsRevoked(d.Unit) {
		progress.Note(fmt.Sprintf("WARNING this folder does not know the host of %s; its agent cleans it once it hears of the removal", d.Unit))
		return nil
	}
	err := m.vacate(ctx, d, mayDelete)
	if !errors.Is(err, provider.ErrUnreachable) {
		return err
	}
	// It may still have volumes mounted, so its fence stays.
	progress.Note(fmt.Sprintf("WARNING machine %s is out of reach, and is not cleaned; when it is back, or with --force, run: %s", d.Machine, m.command("machine remove "+d.Machine)))
	return nil
}

func (m *Model) vacate(ctx context.Context, d departure, mayDelete bool) error {
	others := m.Ledger().Select(func(g ledger.Grant) bool { return g.Machine == d.Machine })
	if len(others) == 0 && mayDelete && !slices.Contains(m.state.Kept, d.Machine) {
		if err := m.Machines.Remove(ctx, d.Machine); err != nil {
			return err
		}
		return m.clearFence(ctx, d.Unit)
	}
	machines, err := m.Machines.List(ctx)
	if err != nil {
		return err
	}
	// On a machine that is off, the agent cleans up when it hears of its removal.
	if machine, _ := provider.Find(machines, d.Machine); !machine.Running {
		return nil
	}
	// The machine may have got another unit of this kind since.
	if slices.ContainsFunc(others, func(g ledger.Grant) bool { return g.Role.IsNode() == d.Role.IsNode() }) {
		return nil
	}
	agent := host.Bin(d.Role.Agent())
	if _, err = m.Machines.Machine(d.Machine).Run(ctx, nil, "sh", "-c", uninstallScript, agent); err != nil {
		return err
	}
	return m.clearFence(ctx, d.Unit)
}

// RemoveMachine deletes a machine that holds no unit, or cleans a host. With force,
// a remote one that cannot be is taken to be gone for good.
func (m *Model) RemoveMachine(ctx context.Context, id string, force bool, progress progress.Reporter) error {
	return m.change(ctx, progress, func() error {
		for _, g := range m.Ledger().Grants {
			if g.Machine == id {
				return fmt.Errorf("machine %s holds %s; run: %s", id, g.Unit, m.command("remove-unit "+string(g.Unit)))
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
				err = m.clearFence(ctx, r.Unit)
			}
		}
		return err
	})
}

//go:embed uninstall.sh
var uninstallScript string
