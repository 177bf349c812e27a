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
	"coven/shared/host"
	"coven/shared/ledger"
)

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
	if m.Machines.Unknown(d.Machine) && m.Ledger().IsRevoked(d.Unit) {
		progress.Note(fmt.Sprintf("WARNING this folder does not know the host of %s; its agent cleans it once it hears of the removal", d.Unit))
		return nil
	}
	err := vacate(ctx, m, d, mayDelete)
	if !errors.Is(err, provider.ErrUnreachable) {
		return err
	}
	// It may still have volumes mounted, so its fence stays.
	progress.Note(fmt.Sprintf("WARNING machine %s is out of reach, and is not cleaned; when it is back, or with --force, run: %s", d.Machine, m.Command("machine remove "+d.Machine)))
	return nil
}

func vacate(ctx context.Context, m *model.Model, d model.Departure, mayDelete bool) error {
	others := m.Ledger().Select(func(g ledger.Grant) bool { return g.Machine == d.Machine })
	if len(others) == 0 && mayDelete && !slices.Contains(m.State.Kept, d.Machine) {
		if err := m.Machines.Remove(ctx, d.Machine); err != nil {
			return err
		}
		return ClearFence(ctx, m, d.Unit)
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
	return ClearFence(ctx, m, d.Unit)
}

// ClearFence lifts a removed unit's fence in Ceph. Its machine must have been deleted or
// cleaned, so that it has no volume mounted.
func ClearFence(ctx context.Context, m *model.Model, unit ledger.Unit) (err error) {
	if slices.ContainsFunc(m.Ledger().Fences, func(f ledger.Fence) bool { return f.Unit == unit }) {
		_, err = m.Propose(ctx, ledger.Proposal{Clear: unit})
	}
	return err
}
