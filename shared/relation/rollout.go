package relation

import (
	"fmt"
	"slices"

	"coven/shared/catalog"
	"coven/shared/ledger"
)

// RolloutNode is a node with its side of the rollout.
type RolloutNode struct {
	ledger.Grant
	RolloutBag
}

// RolloutNodes lists the nodes that take part in a rollout: those that stay, and have run at least once.
func (v View) RolloutNodes() (all []RolloutNode) {
	for _, g := range v.Nodes() {
		if bag := v.Records[g.Unit].Rollout; bag != nil && g.Alive() && bag.Running.Revision > 0 {
			all = append(all, RolloutNode{g, *bag})
		}
	}
	return all
}

// Assessing reports whether a node is about to finish its first pass on the spec, and to say if it needs a turn.
func (v View) Assessing(m RolloutNode) bool {
	state := v.Records[m.Unit].Status.State
	return m.Assessed != v.Spec.Revision && state != Blocked && state != Error
}

// upgradeStage is a part that every master moves before any moves the next.
type upgradeStage struct {
	name string
	part func(*ledger.Payloads) *string
}

var upgradeStages = []upgradeStage{
	{"etcd", func(p *ledger.Payloads) *string { return &p.Etcd }},
	{"the API server", func(p *ledger.Payloads) *string { return &p.ControlPlane }},
	{"the controllers", func(p *ledger.Payloads) *string { return &p.Controllers }},
	{"the kubelet", func(p *ledger.Payloads) *string { return &p.Node }},
}

// behind says which master has yet to move one of the stages; "" if none has.
func behind(v View, stages []upgradeStage) string {
	members := v.RolloutNodes()
	for _, stage := range stages {
		for _, m := range members {
			if m.Role == catalog.Master && *stage.part(&m.Running.Payloads) != v.Spec.Payload {
				return fmt.Sprintf("waiting for %s to upgrade %s", m.Unit, stage.name)
			}
		}
	}
	return ""
}

// ControlPlaneBehind says what keeps a node from running the spec's payload,
// whose kubelet must not be newer than any API server; "" if nothing does.
func (v View) ControlPlaneBehind() string { return behind(v, upgradeStages[:len(upgradeStages)-1]) }

// Next is the furthest setup that a node may move to now. If that falls short of
// the spec, waits says what for.
func (v View) Next(g ledger.Grant, running ledger.Setup) (next ledger.Setup, waits string) {
	next, next.Revision = running, v.Spec.Revision
	target := ledger.SetupOf(v.Spec).Payloads
	at := slices.IndexFunc(upgradeStages, func(s upgradeStage) bool { return *s.part(&next.Payloads) != v.Spec.Payload })
	if at < 0 {
		return next, ""
	}
	for _, m := range v.RolloutNodes() {
		if m.Staged != v.Spec.Payload {
			return next, fmt.Sprintf("waiting for %s to have payload %.12s", m.Unit, v.Spec.Payload)
		}
	}
	if g.Role != catalog.Master {
		at = len(upgradeStages)
	}
	if waits = behind(v, upgradeStages[:at]); waits != "" {
		return next, waits
	}
	switch {
	case at < len(upgradeStages)-1:
		*upgradeStages[at].part(&next.Payloads) = v.Spec.Payload
	case v.Rollout.Addons.Payload != v.Spec.Payload:
		waits = "waiting for the add-ons to be upgraded"
	default:
		next.Payloads = target
	}
	return next, waits
}

// MastersBehind reports whether a master may yet restart for the spec's options. A
// lost one holds nobody up: it gets its turn when it is back.
func (v View) MastersBehind(lost func(ledger.Unit) bool) bool {
	return slices.ContainsFunc(v.RolloutNodes(), func(m RolloutNode) bool {
		return m.Role == catalog.Master && m.Running.Revision != v.Spec.Revision && !lost(m.Unit)
	})
}

// OnlyEtcdOf reports whether nothing but etcd runs from a payload that is in use.
func (v View) OnlyEtcdOf(id string) bool {
	return !slices.Contains(v.Rollout.AddonPayloads(), id) && !slices.ContainsFunc(setupsInUse(v), func(s ledger.Setup) bool {
		return slices.Contains(s.List()[1:], id)
	})
}

// setupsInUse lists the setups that any node runs, or may be trying in its turn.
func setupsInUse(v View) (all []ledger.Setup) {
	for _, g := range v.Nodes() {
		setup := ledger.SetupOf(v.Spec)
		if bag := v.Records[g.Unit].Rollout; bag != nil && bag.Running.Revision > 0 {
			setup = bag.Running
		} else if v.ControlPlaneBehind() != "" {
			// A new node does not start until the control plane is upgraded, so it uses no payload yet.
			continue
		}
		all = append(all, setup)
	}
	for _, t := range v.Rollout.Turns {
		all = append(all, t.To)
	}
	return all
}

// PayloadsInUse lists those that any node or the add-ons run, or may be trying.
func (v View) PayloadsInUse() []string {
	ids := v.Rollout.AddonPayloads()
	for _, s := range setupsInUse(v) {
		ids = append(ids, s.List()...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
