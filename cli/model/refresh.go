package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/cli/progress"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// RefreshOptions say when a refreshed unit counts as back.
type RefreshOptions struct {
	// Timeout is how long each unit has to come back.
	Timeout time.Duration
	// Force keeps an agent that runs and answers, whatever it reports: it may see a
	// fault that the old one was blind to.
	Force bool
}

// refresh is one run of Refresh.
type refresh struct {
	*Model
	agents map[catalog.Role]install.Program
	// driver is zero if there is none beside coven.
	driver install.Program
	RefreshOptions
	progress progress.Reporter
}

// Refresh gives units, or with none named all, the programs that are beside coven.
// It takes one at a time, masters first.
func (m *Model) Refresh(ctx context.Context, units []ledger.Unit, options RefreshOptions, progress progress.Reporter) error {
	if err := m.Machines.Check(); err != nil {
		return err
	}
	return m.change(ctx, progress, func() error {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		// Older masters could commit nothing to this ledger.
		if err := m.Store.Outdated(); err != nil {
			return fmt.Errorf("cannot refresh model %s: %w", m.Name, err)
		}
		grants := refreshOrder(o.Ledger, units)
		r := refresh{Model: m, RefreshOptions: options, progress: progress}
		if err := r.findPrograms(grants); err != nil {
			return err
		}
		var missed []string
		for _, g := range grants {
			err := r.unit(ctx, o, g)
			if errors.Is(err, install.ErrOutOfReach) && ctx.Err() == nil {
				progress.Set(string(g.Unit), err.Error())
				missed = append(missed, fmt.Sprintf("%s is %v", g.Unit, err))
			} else if err != nil {
				return fmt.Errorf("cannot refresh %s: %w\nThe units after it were left alone; to go on, run: %s", g.Unit, err, m.command("refresh"))
			}
		}
		if missed != nil {
			return fmt.Errorf("not every unit is refreshed\n%s\nWhen they are back, run: %s", strings.Join(missed, "\n"), m.command("refresh"))
		}
		return nil
	})
}

func refreshOrder(l ledger.Ledger, units []ledger.Unit) []ledger.Grant {
	pick := func(masters bool) []ledger.Grant {
		return l.Select(func(g ledger.Grant) bool {
			return (g.Role == catalog.Master) == masters && g.Removal != ledger.Evicted && (units == nil || slices.Contains(units, g.Unit))
		})
	}
	return append(pick(true), pick(false)...)
}

// findPrograms fails for a missing agent before any unit is touched.
func (r *refresh) findPrograms(grants []ledger.Grant) (err error) {
	r.agents = map[catalog.Role]install.Program{}
	for _, g := range grants {
		if _, found := r.agents[g.Role]; found {
			continue
		}
		if r.agents[g.Role], err = r.Artifacts.Agent(g.Role); err != nil {
			return err
		}
	}
	if err := r.Artifacts.CheckDriver(r.Ledger().Spec); err != nil || !host.Exists(r.Artifacts.Driver()) {
		return err
	}
	r.driver, err = install.Open(r.Artifacts.Driver())
	return err
}

func (r *refresh) unit(ctx context.Context, o Observation, g ledger.Grant) error {
	if machine, _ := o.Machine(g.Machine); !machine.Running {
		return fmt.Errorf("%w: its machine is stopped", install.ErrOutOfReach)
	}
	unit := install.Refresh{
		Machine: r.Machines.Machine(g.Machine).Installer(), Role: g.Role,
		Record:  func(ctx context.Context) (relation.Record, error) { return r.client.Record(ctx, api.PeerOf(g)) },
		Report:  func(step string) { r.progress.Set(string(g.Unit), step) },
		Timeout: r.Timeout, Force: r.Force, ForceCommand: r.command("refresh --force"),
	}
	outcome, err := unit.Agent(ctx, r.agents[g.Role])
	if err == nil && r.driver.Name != "" && g.Role.IsNode() {
		var driver string
		if driver, err = unit.Driver(ctx, r.driver); driver != "" {
			outcome += "; " + driver
		}
	}
	if err == nil {
		unit.Report(outcome)
	}
	return err
}
