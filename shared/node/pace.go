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

// Paced returns the role with its node taking part in rollouts.
func (n *Node) Paced(role agent.Role, guard rollout.Guard) agent.Role {
	n.phases = role.Phases
	n.pacer = &rollout.Pacer{Machine: n, Guard: guard, Storage: rollout.File(n.Path("setup.json")), Log: n.Log, Now: time.Now}
	role.Pacer = n.pacer
	role.Routes = append(role.Routes, agent.Route{Pattern: "POST " + api.RehearsalPath, Allow: func(c agent.Caller) bool { return c.Role == catalog.Master }, Handle: agent.JSON(
		func(ctx context.Context, _ agent.Caller, r api.Rehearsal) (phase.Effects, error) {
			return n.Plan(ctx, r)
		},
	)})
	return role
}

// Plan tells what a spec would do to the node. Unless it brings another payload,
// that is on those that the node runs now.
func (n *Node) Plan(ctx context.Context, r api.Rehearsal) (phase.Effects, error) {
	unlock, err := n.Lock(ctx)
	if err != nil {
		return phase.Effects{}, err
	}
	defer unlock()
	p := n.NewPass()
	if err := n.pacer.SelectSetup(p); err != nil {
		return phase.Effects{}, err
	}
	if r.Spec.Payload != p.View.Spec.Payload {
		if err := n.checkHolds(p.View, r.Spec.Payload); err != nil {
			return phase.Effects{}, err
		}
		p.Setup.Payloads = ledger.SetupOf(r.Spec).Payloads
	}
	p.Setup.Revision = r.Spec.Revision
	return n.Rehearse(ctx, r.Spec, p.Setup, r.Secrets)
}

// Rehearse is a dry run of the phases that render, so a plan comes from the code that applies it.
func (n *Node) Rehearse(ctx context.Context, s spec.Spec, to ledger.Setup, secrets spec.Secrets) (phase.Effects, error) {
	steps, err := phase.Select(n.phases, "", n.Settings.SkipPhases)
	if err != nil {
		return phase.Effects{}, err
	}
	p := n.NewPass()
	if err := n.pacer.SelectSetup(p); err != nil {
		return phase.Effects{}, err
	}
	from := p.Setup
	p.Follow(s, to)
	p.DryRun, p.Planning, p.Secrets, p.Announce = true, true, secrets, func(string, string) {}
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
