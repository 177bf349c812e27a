package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node/rollout"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

// passRunner is what a rehearser needs of its agent.
type passRunner interface {
	NewPass() *phase.Pass
	Lock(context.Context) (unlock func(), err error)
	Wake()
}

// rehearser finds out what a spec would do to the node, by dry runs of its phases. It is the node's rollout.Machine.
type rehearser struct {
	agent    passRunner
	settings *agent.Settings
	phases   []phase.Phase
	pacer    *rollout.Pacer
}

// Paced returns the role with its node taking part in rollouts.
func Paced(u *agent.Unit, role agent.Role, guard rollout.Guard) agent.Role {
	r := &rehearser{agent: u, settings: &u.Settings, phases: role.Phases}
	r.pacer = &rollout.Pacer{Machine: r, Guard: guard, Storage: rollout.File(u.Path("setup.json")), Log: u.Log, Now: time.Now}
	role.Pacer = r.pacer
	role.Routes = append(role.Routes, agent.Route{Pattern: "POST " + api.RehearsalPath, Allow: func(c agent.Caller) bool { return c.Role == catalog.Master }, Handle: agent.JSON(
		func(ctx context.Context, _ agent.Caller, req api.Rehearsal) (phase.Effects, error) {
			return r.plan(ctx, req)
		},
	)})
	return role
}

// Wake has the phases run again soon.
func (r *rehearser) Wake() { r.agent.Wake() }

// plan tells what a spec would do to the node. Unless the spec names a new payload,
// the plan assumes the payloads that the node runs now.
func (r *rehearser) plan(ctx context.Context, req api.Rehearsal) (phase.Effects, error) {
	unlock, err := r.agent.Lock(ctx)
	if err != nil {
		return phase.Effects{}, err
	}
	defer unlock()
	p := r.agent.NewPass()
	if err := r.pacer.SelectSetup(p); err != nil {
		return phase.Effects{}, err
	}
	if req.Spec.Payload != p.View.Spec.Payload {
		if err := requirePayload(p.View, p.Self.Unit, req.Spec.Payload); err != nil {
			return phase.Effects{}, err
		}
		p.Setup.Payloads = ledger.SetupOf(req.Spec).Payloads
	}
	p.Setup.Revision = req.Spec.Revision
	return r.dryRun(ctx, req, p.Setup)
}

// Rehearse is a dry run of the phases that render, so a plan comes from the code that applies it.
func (r *rehearser) Rehearse(ctx context.Context, s spec.Spec, to ledger.Setup, secrets spec.Secrets) (phase.Effects, error) {
	return r.dryRun(ctx, api.Rehearsal{Spec: s, Secrets: secrets}, to)
}

func (r *rehearser) dryRun(ctx context.Context, req api.Rehearsal, to ledger.Setup) (phase.Effects, error) {
	steps, err := phase.Select(r.phases, "", r.settings.SkipPhases)
	if err != nil {
		return phase.Effects{}, err
	}
	p := r.agent.NewPass()
	if err := r.pacer.SelectSetup(p); err != nil {
		return phase.Effects{}, err
	}
	from := p.Setup
	p.Follow(req.Spec, to)
	p.DryRun, p.Planning, p.Committing, p.Secrets, p.Announce = true, true, req.Committing, req.Secrets, func(string, string) {}
	switch status := p.Run(ctx, slices.DeleteFunc(steps, func(step phase.Phase) bool { return !step.Renders })); status.State {
	case relation.Active:
	case relation.Waiting:
		return p.Effects, phase.Waiting("%s", status.Message)
	default:
		return p.Effects, errors.New(status.Message)
	}
	was, wasErr := OpenPayload(from.Node)
	now, nowErr := OpenPayload(to.Node)
	if err = errors.Join(wasErr, nowErr); err == nil && !payload.SameMinor(was.Kubernetes, now.Kubernetes) {
		p.Effects.Drain = fmt.Sprintf("its kubelet goes from %s to %s", was.Kubernetes, now.Kubernetes)
	}
	return p.Effects, err
}
