package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/relation"
	"coven/shared/storage"
	"coven/shared/waiting"
)

// answerTimeout is how long a running agent has to answer before it counts as out of reach.
const answerTimeout = 5 * time.Second

// ErrOutOfReach says that a refresh did not begin, because the machine or its agent does not answer.
var ErrOutOfReach = errors.New("out of reach")

// Refresh replaces the programs of one installed unit.
type Refresh struct {
	Machine Machine
	Role    catalog.Role
	// Record asks the unit's agent for its own record.
	Record func(context.Context) (relation.Record, error)
	// Report is told of each step as it begins.
	Report func(step string)
	// Timeout is how long a new program has to come up.
	Timeout time.Duration
	// Force keeps an agent that runs and answers, whatever it reports: it may see a
	// fault that the old one overlooked.
	Force bool
	// ForceCommand is how the user would set Force. Errors suggest it.
	ForceCommand string
}

// Agent replaces and restarts the unit's agent, unless it is that program already.
// The new one is kept if it does no worse than the old one did.
func (r Refresh) Agent(ctx context.Context, p Program) (outcome string, err error) {
	found, err := r.Machine.inspect(ctx, p)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrOutOfReach, err)
	}
	if found.same && !found.unfinished {
		return "agent up to date", nil
	}
	if found.unfinished {
		// The live agent never passed its trial, so the old one is the measure again.
		r.Report("taking back a refresh that was cut short")
		if _, err := r.Machine.step(ctx, nil, "revert", p); err != nil {
			return "", err
		}
		// If the old one does not start, the new one may be the cure.
		_ = r.restartAgent(ctx, p, relation.Unknown)
	}
	before, err := r.agentState(ctx)
	if err != nil {
		return "", err
	}
	if r.Force {
		before = relation.Unknown
	}
	r.Report("replacing " + p.Name)
	return "agent replaced", r.Machine.replace(ctx, p, func(ctx context.Context) error { return r.restartAgent(ctx, p, before) })
}

// agentState waits briefly for the agent to finish a pass. It is Unknown for an
// agent that does not run, which a refresh may mend.
func (r Refresh) agentState(ctx context.Context) (relation.State, error) {
	for deadline := time.Now().Add(answerTimeout); ; {
		record, silence := r.Record(ctx)
		if silence == nil && (record.Status.State != relation.Maintenance || time.Now().After(deadline)) {
			return record.Status.State, nil
		}
		if time.Now().After(deadline) || !waiting.Sleep(ctx, pollEvery) {
			if s, err := r.Machine.service(ctx, r.Role.Service()); err == nil && !s.running() {
				return relation.Unknown, nil
			}
			return "", fmt.Errorf("%w: %w", ErrOutOfReach, cmp.Or(silence, ctx.Err()))
		}
	}
}

// isBack reports whether a restarted agent does no worse than before. So a unit in
// trouble can be refreshed, and one that was well must be well again.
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

func (r Refresh) restartAgent(ctx context.Context, p Program, before relation.State) error {
	if _, err := r.Machine.step(ctx, nil, "restart", p, r.Role.Service()); err != nil {
		return err
	}
	return awaitSteady(ctx, r.Timeout, func(ctx context.Context) error {
		if err := r.Machine.checkAlive(ctx, r.Role.Service()); err != nil {
			return err
		}
		record, err := r.Record(ctx)
		if s := record.Status; err == nil && !isBack(before, s) {
			err = fmt.Errorf("it is %s in phase %s: %s", s.State, cmp.Or(s.Phase, "start"), s.Message)
			if s.State == relation.Blocked {
				err = fmt.Errorf("%w\nIf the old agent only overlooked that fault, keep the new one with: %s", err, r.ForceCommand)
			}
		}
		return err
	})
}

// Driver replaces the storage driver on a node that has another build of it. The
// agent notices the new program and restarts its services. The outcome is empty if nothing changed.
func (r Refresh) Driver(ctx context.Context, p Program) (outcome string, err error) {
	found, err := r.Machine.inspect(ctx, p)
	if err != nil || !found.exists || found.same && !found.unfinished {
		return "", err
	}
	var services []string
	for _, name := range []string{storage.ControllerService, storage.NodeService} {
		state, err := r.Machine.service(ctx, name)
		if err != nil {
			return "", err
		}
		if state.sub != "dead" {
			services = append(services, name)
		}
	}
	if outcome = p.Name + " replaced"; services != nil {
		outcome += ", which restarted " + strings.Join(services, " and ") + "; volumes stay mounted"
	}
	r.Report("replacing " + p.Name)
	return outcome, r.Machine.replace(ctx, p, func(ctx context.Context) error {
		return awaitSteady(ctx, r.Timeout, func(ctx context.Context) error { return r.checkRestarted(ctx, p, services) })
	})
}

// checkRestarted is nil once the services run the live file of a program.
func (r Refresh) checkRestarted(ctx context.Context, p Program, services []string) error {
	for _, name := range services {
		state, err := r.Machine.service(ctx, name)
		if err != nil {
			return err
		}
		if !state.running() {
			return fmt.Errorf("%s does not run: %s", name, r.Machine.lastError(ctx, name))
		}
		if _, err := r.Machine.Run(ctx, nil, "test", "/proc/"+state.pid+"/exe", "-ef", host.Bin(p.Name)); err != nil {
			return fmt.Errorf("the agent has not restarted %s", name)
		}
	}
	return nil
}
