// Package pending does the work on machines that follows a change to the ledger: it installs the
// agents of new units, and cleans the machines of removed ones. A command writes that work into the
// model's folder first, so the next command can finish what a killed one left.
package pending

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
)

// Finish completes the work of commands that were killed or did not wait.
func Finish(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	if !m.Unfinished() {
		return nil
	}
	return m.Exclusive(ctx, progress, func() error { return finish(ctx, m, progress) })
}

// FinishThen runs f under the model's lock, after finishing what earlier commands left.
// What cannot be finished gets a warning, and does not keep f from running.
func FinishThen(ctx context.Context, m *model.Model, progress progress.Reporter, f func() error) error {
	return m.Exclusive(ctx, progress, func() error {
		if err := finish(ctx, m, progress); err != nil {
			progress.Note("WARNING " + err.Error())
		}
		return f()
	})
}

func finish(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	if !m.Unfinished() {
		return nil
	}
	// Only etcd can say that a unit was not admitted.
	if slices.ContainsFunc(m.State.Arrivals, func(a model.Arrival) bool { _, granted := m.Ledger().Grant(a.Unit); return !granted }) {
		if _, err := m.Propose(ctx, ledger.Proposal{}); err != nil {
			return fmt.Errorf("cannot finish an earlier command: %w", err)
		}
	}
	return errors.Join(Arrivals(ctx, m, progress), Departures(ctx, m, progress))
}

// Arrivals installs the agents of the new units that got a grant, and removes what was made for the others.
func Arrivals(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	l := m.Ledger()
	results := provider.Each(transfer.AtOnce, m.State.Arrivals, func(_ int, a model.Arrival) error {
		if g, granted := l.Grant(a.Unit); granted {
			return installAgent(ctx, m, g, progress)
		}
		if !l.IsRevoked(a.Unit) {
			progress.Set(string(a.Unit), "not added; taking back what was made for it")
		}
		return release(ctx, m, model.Departure{Unit: a.Unit, Role: a.Role, Machine: a.Machine}, a.Fresh, progress)
	})
	var failed []model.Arrival
	var errs []error
	for i, a := range m.State.Arrivals {
		if results[i] != nil {
			failed, errs = append(failed, a), append(errs, fmt.Errorf("cannot install %s: %w", a.Unit, results[i]))
		}
	}
	founder, _ := l.Holder(l.Founder)
	if !slices.ContainsFunc(failed, func(a model.Arrival) bool { return a.Unit == founder.Unit }) {
		m.State.ModelSeed, m.State.Secrets = nil, nil
	}
	m.State.Arrivals = failed
	return errors.Join(append(errs, m.Save())...)
}

func installAgent(ctx context.Context, m *model.Model, g ledger.Grant, progress progress.Reporter) error {
	in := api.Installation{Unit: g.Unit, ModelKey: m.State.ModelKey, GossipKey: m.State.GossipKey, Ledger: m.Store.SignedLedger()}
	if g.Key == m.Ledger().Founder {
		in.ModelSeed, in.Secrets = m.State.ModelSeed, m.State.Secrets
	}
	if err := m.Machines.Machine(g.Machine).Installer().Enlist(ctx, g.Role, in); err != nil {
		return err
	}
	progress.Set(string(g.Unit), "agent installed")
	// The agent is at work already while the copies reach the disk.
	_, err := m.Machines.Machine(g.Machine).Run(ctx, nil, "find", host.Root, "-ignore_readdir_race", "!", "-name", ".*", "-exec", "sync", "{}", "+")
	return err
}

//go:embed uninstall.sh
var uninstallScript string

// Departures cleans or deletes the machines of the units that have left the cluster.
func Departures(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	var errs []error
	m.State.Departures = slices.DeleteFunc(m.State.Departures, func(d model.Departure) bool {
		if g, granted := m.Ledger().Grant(d.Unit); granted {
			// The masters never took this removal on, or it was called off.
			return g.Alive()
		}
		if err := release(ctx, m, d, true, progress); err != nil {
			errs = append(errs, fmt.Errorf("%s has left the cluster, but its machine is not cleaned: %w", d.Unit, err))
			return false
		}
		progress.Set(string(d.Unit), "removed")
		return true
	})
	return errors.Join(append(errs, m.Save())...)
}

// release takes a unit that has no grant off its machine. With mayDelete, a
// machine that is then empty goes too, unless it is one to keep.
func release(ctx context.Context, m *model.Model, d model.Departure, mayDelete bool, progress progress.Reporter) error {
	cleaned := false
	if m.Machines.Unknown(d.Machine) && m.Ledger().IsRevoked(d.Unit) {
		progress.Note(fmt.Sprintf("WARNING this folder does not know the host of %s; its agent cleans it once it hears of the removal", d.Unit))
	} else if done, err := vacate(ctx, m, d, mayDelete); errors.Is(err, provider.ErrUnreachable) {
		// It may still have volumes mounted, so its fence stays.
		progress.Note(fmt.Sprintf("WARNING machine %s is out of reach, and is not cleaned; when it is back, or with --force, run: %s", d.Machine, m.Command("machine remove "+d.Machine)))
	} else if cleaned = done; err != nil {
		return err
	}
	if !cleaned && d.Role == catalog.Master && m.Ledger().IsRevoked(d.Unit) {
		progress.Note("WARNING " + ledger.RotationAdvice(m.Ledger(), d.Unit))
	}
	return nil
}

// vacate deletes or cleans the machine. One that is off is left as it is.
func vacate(ctx context.Context, m *model.Model, d model.Departure, mayDelete bool) (cleaned bool, err error) {
	others := m.Ledger().Select(func(g ledger.Grant) bool { return g.Machine == d.Machine })
	if len(others) == 0 && mayDelete && !slices.Contains(m.State.Kept, d.Machine) {
		if err := m.Machines.Remove(ctx, d.Machine); err != nil {
			return false, err
		}
		return true, ClearFence(ctx, m, d.Unit)
	}
	machines, err := m.Machines.List(ctx)
	if err != nil {
		return false, err
	}
	// On a machine that is off, the agent cleans up when it hears of its removal.
	if machine, _ := provider.Find(machines, d.Machine); !machine.Running {
		return false, nil
	}
	// The machine may have got another unit of this kind since.
	if slices.ContainsFunc(others, func(g ledger.Grant) bool { return g.Role.IsNode() == d.Role.IsNode() }) {
		return true, nil
	}
	agent := host.Bin(d.Role.Agent())
	if _, err = m.Machines.Machine(d.Machine).Run(ctx, nil, "sh", "-c", uninstallScript, agent); err != nil {
		return false, err
	}
	return true, ClearFence(ctx, m, d.Unit)
}

// ClearFence lifts a removed unit's fence in Ceph. Its machine must have been deleted or
// cleaned, so that it has no volume mounted.
func ClearFence(ctx context.Context, m *model.Model, unit ledger.Unit) (err error) {
	if slices.ContainsFunc(m.Ledger().Fences, func(f ledger.Fence) bool { return f.Unit == unit }) {
		_, err = m.Propose(ctx, ledger.Proposal{Clear: unit})
	}
	return err
}
