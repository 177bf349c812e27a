package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
	"coven/shared/waiting"
)

const (
	// steadyFor is how long a new program must keep working before the next unit gets it.
	steadyFor = 2 * time.Second
	// answerPatience is how long an agent that runs has to answer, before it counts as out of reach.
	answerPatience = 5 * time.Second
)

var (
	errOutOfReach = errors.New("out of reach")
	errExited     = errors.New("it exited")
)

// program is one of Coven's own, as it is beside coven.
type program struct{ name, source, sha256 string }

func openProgram(name, path string) (program, error) {
	data, err := os.ReadFile(path)
	return program{name, path, host.Digest(data)}, err
}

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
	agents map[catalog.Role]program
	// driver is zero if there is none beside coven.
	driver program
	RefreshOptions
	progress Progress
}

// Refresh gives units, or with none named all, the programs that are beside coven.
// It takes one at a time, masters first.
func (m *Model) Refresh(ctx context.Context, units []ledger.Unit, options RefreshOptions, progress Progress) error {
	if err := m.CheckMachines(); err != nil {
		return err
	}
	return m.change(ctx, progress, func() error {
		o, err := m.Observe(ctx)
		if err != nil {
			return err
		}
		// Older masters could commit nothing to this ledger.
		if err := m.store.Outdated(); err != nil {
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
			if errors.Is(err, errOutOfReach) && ctx.Err() == nil {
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
	r.agents = map[catalog.Role]program{}
	for _, g := range grants {
		if _, found := r.agents[g.Role]; found {
			continue
		}
		path, err := r.home.agent(g.Role)
		if err == nil {
			r.agents[g.Role], err = openProgram(g.Role.Agent(), path)
		}
		if err != nil {
			return err
		}
	}
	if err := r.home.checkDriver(r.Ledger().Spec); err != nil || !host.Exists(r.home.driver()) {
		return err
	}
	r.driver, err = openProgram(storage.Program, r.home.driver())
	return err
}

func (r *refresh) unit(ctx context.Context, o Observation, g ledger.Grant) error {
	if machine, _ := o.Machine(g.Machine); !machine.Running {
		return fmt.Errorf("%w: its machine is stopped", errOutOfReach)
	}
	agent, err := r.replaceAgent(ctx, g)
	if err != nil {
		return err
	}
	driver, err := r.replaceDriver(ctx, g)
	if err == nil {
		r.progress.Set(string(g.Unit), agent+driver)
	}
	return err
}

func (r *refresh) replaceAgent(ctx context.Context, g ledger.Grant) (outcome string, err error) {
	s := slot{r.Model, g.Machine, r.agents[g.Role]}
	restart := func(ctx context.Context, before relation.State) error { return r.restartAgent(ctx, g, before) }
	held, unfinished, err := s.look(ctx)
	if err != nil {
		return "", fmt.Errorf("%w: %w", errOutOfReach, err)
	}
	if held == s.sha256 && !unfinished {
		return "agent up to date", nil
	}
	if unfinished {
		// The new agent was never seen to work, so the old one is again the measure.
		r.progress.Set(string(g.Unit), "taking back a refresh that was cut short")
		if err := s.putBack(ctx); err != nil {
			return "", err
		}
		// If the old one does not start, the new one may be the cure.
		_ = restart(ctx, relation.Unknown)
	}
	before, err := r.stateOf(ctx, g)
	if err != nil {
		return "", err
	}
	if r.Force {
		before = relation.Unknown
	}
	r.progress.Set(string(g.Unit), "replacing "+s.name)
	return "agent replaced", s.replace(ctx, func(ctx context.Context) error { return restart(ctx, before) })
}

// stateOf is Unknown for an agent that does not run, which a refresh may mend.
func (r *refresh) stateOf(ctx context.Context, g ledger.Grant) (relation.State, error) {
	for deadline := time.Now().Add(answerPatience); ; {
		record, silence := r.client.Record(ctx, api.PeerOf(g))
		if silence == nil && (passed(record.Status) || time.Now().After(deadline)) {
			return record.Status.State, nil
		}
		if time.Now().After(deadline) || !waiting.Sleep(ctx, pollEvery) {
			if s, err := r.service(ctx, g.Machine, g.Role.Service()); err == nil && !s.running() {
				return relation.Unknown, nil
			}
			return "", fmt.Errorf("%w: %w", errOutOfReach, cmp.Or(silence, ctx.Err()))
		}
	}
}

// passed tells the outcome of a pass from what an agent says as it starts or works.
func passed(s relation.Status) bool { return s.State != relation.Maintenance }

// isBack reports whether a restarted agent does no worse than before. A unit in
// trouble can so be refreshed, and one that was well must be well again.
func isBack(before relation.State, now relation.Status) bool {
	switch {
	case now.State == relation.Maintenance && now.Phase == "":
		return false
	case before == relation.Unknown:
		return true
	}
	order := relation.BySeverity()
	return slices.Index(order, now.State) >= slices.Index(order, before)
}

func (r *refresh) restartAgent(ctx context.Context, g ledger.Grant, before relation.State) error {
	name := g.Role.Service()
	// After the stop, whatever answers is the program that is in place. The reset zeroes the count of its exits.
	if _, err := r.output(ctx, g.Machine, nil, "sh", "-ec", `systemctl stop "$0"; systemctl reset-failed "$0"; systemctl start --no-block "$0"`, name); err != nil {
		return err
	}
	return r.await(ctx, func(ctx context.Context) error {
		if err := r.checkAlive(ctx, g.Machine, name); err != nil {
			return err
		}
		record, err := r.client.Record(ctx, api.PeerOf(g))
		if s := record.Status; err == nil && !isBack(before, s) {
			err = fmt.Errorf("it is %s in phase %s: %s", s.State, cmp.Or(s.Phase, "start"), s.Message)
			if s.State == relation.Blocked {
				err = fmt.Errorf("%w\nIf the old agent only overlooked that fault, keep the new one with: %s", err, r.command("refresh --force"))
			}
		}
		return err
	})
}

// replaceDriver leaves the restart to the agent, which does it for a new program.
func (r *refresh) replaceDriver(ctx context.Context, g ledger.Grant) (outcome string, err error) {
	if r.driver.name == "" || !g.Role.IsNode() {
		return "", nil
	}
	s := slot{r.Model, g.Machine, r.driver}
	held, unfinished, err := s.look(ctx)
	if err != nil || held == "" || held == s.sha256 && !unfinished {
		return "", err
	}
	var services []string
	for _, name := range []string{storage.ControllerService, storage.NodeService} {
		state, err := r.service(ctx, g.Machine, name)
		if err != nil {
			return "", err
		}
		if state.sub != "dead" {
			services = append(services, name)
		}
	}
	if outcome = "; " + s.name + " replaced"; services != nil {
		outcome += ", which restarted " + strings.Join(services, " and ") + "; volumes stay mounted"
	}
	r.progress.Set(string(g.Unit), "replacing "+s.name)
	return outcome, s.replace(ctx, func(ctx context.Context) error {
		return r.await(ctx, func(ctx context.Context) error { return r.runInPlace(ctx, s, services) })
	})
}

// runInPlace is nil once the services run the slot's program.
func (r *refresh) runInPlace(ctx context.Context, s slot, services []string) error {
	for _, name := range services {
		state, err := r.service(ctx, s.machine, name)
		if err != nil {
			return err
		}
		if !state.running() {
			return fmt.Errorf("%s does not run: %s", name, r.lastWords(ctx, s.machine, name))
		}
		if _, err := r.output(ctx, s.machine, nil, "test", "/proc/"+state.pid+"/exe", "-ef", host.Bin(s.name)); err != nil {
			return fmt.Errorf("the agent has not restarted %s", name)
		}
	}
	return nil
}

// await waits until check has passed for steadyFor. An exit ends it at once.
func (r *refresh) await(ctx context.Context, check func(context.Context) error) error {
	deadline := time.Now().Add(r.Timeout)
	for good := (time.Time{}); ; {
		switch err := check(ctx); {
		case errors.Is(err, errExited):
			return err
		case err != nil && time.Now().After(deadline):
			return fmt.Errorf("after %s, %w", r.Timeout, err)
		case err != nil:
			good = time.Time{}
		case good.IsZero():
			good = time.Now()
		case time.Since(good) >= steadyFor:
			return nil
		}
		if !waiting.Sleep(ctx, pollEvery) {
			return ctx.Err()
		}
	}
}
