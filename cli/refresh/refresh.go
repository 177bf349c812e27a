// Package refresh replaces a model's agents and storage drivers with those beside coven.
package refresh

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
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Options say when a refreshed unit counts as back.
type Options struct {
	// Timeout is how long each unit has to come back.
	Timeout time.Duration
	// Force keeps an agent that runs and answers, whatever it reports: it may see a
	// fault that the old one was blind to.
	Force bool
}

// refresher is one run of Refresh.
type refresher struct {
	model  *model.Model
	agents map[catalog.Role]install.Program
	// driver is zero if there is none beside coven.
	driver   install.Program
	options  Options
	progress progress.Reporter
}

// Run gives units, or with none named all, the programs that are beside coven.
// It takes one at a time, masters first.
func Run(ctx context.Context, m *model.Model, units []ledger.Unit, options Options, progress progress.Reporter) error {
	if err := m.Machines.Check(); err != nil {
		return err
	}
	return pending.FinishThen(ctx, m, progress, func() error {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		// Older masters could commit nothing to this ledger.
		if err := m.Store.Outdated(); err != nil {
			return fmt.Errorf("cannot refresh model %s: %w", m.Name, err)
		}
		grants := order(o.View.Ledger, units)
		r := refresher{model: m, options: options, progress: progress}
		if err := r.findPrograms(grants); err != nil {
			return err
		}
		namePolicies(ctx, m, o, grants, progress)
		var missed []string
		for _, g := range grants {
			err := r.unit(ctx, o, g)
			if errors.Is(err, install.ErrOutOfReach) && ctx.Err() == nil {
				progress.Set(string(g.Unit), err.Error())
				missed = append(missed, fmt.Sprintf("%s is %v", g.Unit, err))
			} else if err != nil {
				return fmt.Errorf("cannot refresh %s: %w\nThe units after it were left alone; to go on, run: %s", g.Unit, err, m.Command("refresh"))
			}
		}
		if missed != nil {
			return fmt.Errorf("not every unit is refreshed\n%s\nWhen they are back, run: %s", strings.Join(missed, "\n"), m.Command("refresh"))
		}
		return nil
	})
}

func order(l ledger.Ledger, units []ledger.Unit) []ledger.Grant {
	pick := func(masters bool) []ledger.Grant {
		return l.Select(func(g ledger.Grant) bool {
			return (g.Role == catalog.Master) == masters && g.Removal != ledger.Evicted && (units == nil || slices.Contains(units, g.Unit))
		})
	}
	return append(pick(true), pick(false)...)
}

// findPrograms fails for a missing agent before any unit is touched.
func (r *refresher) findPrograms(grants []ledger.Grant) (err error) {
	r.agents = map[catalog.Role]install.Program{}
	for _, g := range grants {
		if _, found := r.agents[g.Role]; found {
			continue
		}
		if r.agents[g.Role], err = r.model.Artifacts.Agent(g.Role); err != nil {
			return err
		}
	}
	if err := r.model.Artifacts.CheckDriver(r.model.Ledger().Spec); err != nil || !host.Exists(r.model.Artifacts.Driver()) {
		return err
	}
	r.driver, err = install.Open(r.model.Artifacts.Driver())
	return err
}

func (r *refresher) unit(ctx context.Context, o model.Observation, g ledger.Grant) error {
	if machine, _ := o.Machine(g.Machine); !machine.Running {
		return fmt.Errorf("%w: its machine is stopped", install.ErrOutOfReach)
	}
	unit := install.Refresh{
		Machine: r.model.Machines.Machine(g.Machine).Installer(), Role: g.Role,
		Record:  func(ctx context.Context) (relation.Record, error) { return r.model.Client.Record(ctx, api.PeerOf(g)) },
		Report:  func(step string) { r.progress.Set(string(g.Unit), step) },
		Timeout: r.options.Timeout, Force: r.options.Force, ForceCommand: r.model.Command("refresh --force"),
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
