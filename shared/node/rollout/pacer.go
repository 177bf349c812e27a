// Package rollout is a node's side of a rollout. It holds the node to its last
// good setup, asks for a turn when the spec or the certificates need a restart,
// judges the trial, and goes back if that fails. Going back needs no peer.
package rollout

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// Phase names the rollout in a unit's status.
const Phase = "rollout"

// Machine is what a Pacer needs of its node.
type Machine interface {
	// Rehearse tells what following a spec and a setup would do, and does none of it.
	Rehearse(ctx context.Context, s spec.Spec, to ledger.Setup, secrets spec.Secrets) (phase.Effects, error)
	Wake()
}

// Guard protects a master's etcd during an upgrade.
type Guard interface {
	// Prepare is called before each change of setup.
	Prepare(ctx context.Context, from, to ledger.Setup) error
	// RollbackTarget returns the setup that a trial could still go back to.
	RollbackTarget(ctx context.Context, good, tried ledger.Setup) ledger.Setup
}

// NoGuard is a worker's Guard.
type NoGuard struct{}

// Prepare has nothing to do.
func (NoGuard) Prepare(context.Context, ledger.Setup, ledger.Setup) error { return nil }

// RollbackTarget is always the last good setup.
func (NoGuard) RollbackTarget(_ context.Context, good, _ ledger.Setup) ledger.Setup { return good }

// Storage keeps a Pacer's State while the agent restarts.
type Storage interface {
	Load() (State, error)
	Save(State) error
}

// File is the Storage at a path.
type File string

// Load returns the zero State if there is no file.
func (f File) Load() (State, error) { return host.LoadOptional[State](string(f)) }

// Save replaces the file.
func (f File) Save(s State) error { return host.Save(string(f), s) }

// Pacer decides what a node's passes render. It is used under the unit's lock.
type Pacer struct {
	Machine Machine
	Guard   Guard
	Storage Storage
	Log     *slog.Logger
	Now     func() time.Time

	state *State
	times trialTimes
	// rehearsed is the last rehearsal of the next step, and renewal is that of the step with new certificates or keys.
	rehearsed, renewal rehearsal
}

// State is what a node stores of its rollouts.
type State struct {
	// Good is nil until the node has been healthy once. Until then the node follows the newest spec.
	Good *Version `json:"good,omitempty"`
	// Trial is the version on trial. Turn identifies the last turn that the node took.
	Trial *Version       `json:"trial,omitempty"`
	Turn  ledger.Version `json:"turn,omitzero"`
	// Ailing is set if the trial is that of a master whose control plane alone was healthy before. Only that is judged.
	Ailing bool `json:"ailing,omitempty"`
	// Failure is why the last turn's trial was given up.
	Failure string `json:"failure,omitempty"`
}

// Version is a setup, with the spec that it names.
type Version struct {
	Setup ledger.Setup `json:"setup"`
	Spec  spec.Spec    `json:"spec"`
}

func (s *State) current() *Version {
	if s.Trial != nil {
		return s.Trial
	}
	return s.Good
}

// SelectSetup has a pass render the setup on trial, or else the last good one.
func (c *Pacer) SelectSetup(p *phase.Pass) error {
	if c.state == nil {
		state, err := c.Storage.Load()
		if err != nil {
			return phase.Blocked("%v; without that file the node follows the newest spec at once", err)
		}
		c.state = &state
	}
	if v := c.state.current(); v != nil {
		p.Follow(v.Spec, withKeysOf(p, v).Setup)
		p.Trial = c.state.Trial != nil
	} else if behind := p.View.ControlPlaneBehind(); behind != "" {
		return phase.Waiting("%s", behind)
	}
	return nil
}

// withKeysOf returns the version with keys that still work. A node that a rotation has left
// behind takes the present ones with no turn, since it cannot be healthy until it has.
func withKeysOf(p *phase.Pass, v *Version) *Version {
	if v == nil || p.View.Keys.At(v.Setup.Keys).Step == v.Setup.Keys {
		return v
	}
	moved := *v
	moved.Setup.Keys = p.View.Keys.Now.Step
	return &moved
}

// Evaluate takes the outcome of a pass, moves the rollout on if it can, and
// reports what it waits for. The node's record shows only state that has reached the disk.
func (c *Pacer) Evaluate(ctx context.Context, p *phase.Pass) relation.Status {
	next := *c.state
	next.Good, next.Trial = withKeysOf(p, next.Good), withKeysOf(p, next.Trial)
	bag := relation.RolloutBag{Healthy: p.Stopped.State == "", Staged: p.Staged}
	if p.Results.ControlPlaneRuns {
		bag.Serving = p.Setup.Keys
	}
	var err error
	switch {
	case next.Good == nil && !bag.Healthy:
		if p.Results.ControlPlaneRuns {
			bag.Assessed = p.Setup.Revision
		}
	case next.Good == nil:
		next.Good = &Version{p.Setup, p.Spec}
	case c.overdue(p):
		c.Log.Warn("renew the certificates with no turn, since they expire", "phase", Phase)
		renewed := *next.current()
		renewed.Setup.Renewal++
		if p.Trial {
			next.Trial = &renewed
		} else {
			next.Good = &renewed
		}
		err = phase.Busy("renewing the certificates")
	case p.Trial:
		err = c.evaluateTrial(ctx, p, &next)
	default:
		bag.Wants, err = c.advance(ctx, p, &next)
		bag.Assessed = p.View.Spec.Revision
	}
	if next.Good != nil {
		if failed := c.Storage.Save(next); failed != nil {
			next, err = *c.state, failed
		}
	}
	if next != *c.state {
		c.Machine.Wake()
	}
	*c.state = next
	if next.Good != nil {
		bag.Running = next.Good.Setup
	}
	if next.Trial == nil {
		bag.Ended, bag.Failure = next.Turn, next.Failure
	}
	p.Record.Rollout = &bag
	if err != nil {
		c := health.Of(err)
		c.Phase = Phase
		p.Report(c)
	}
	return p.Status()
}

// describe describes a step for the log and the status.
func describe(s ledger.Step) string {
	what := fmt.Sprintf("revision %d", s.To.Revision)
	if s.OnlyRenews() && s.From.Keys != s.To.Keys {
		what = "new keys"
	} else if s.OnlyRenews() {
		what = "new certificates"
	}
	if len(s.Restarts) > 0 {
		what += ", which restarts " + strings.Join(s.Restarts, ", ")
	}
	return what
}
