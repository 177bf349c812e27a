package relation

import (
	"cmp"
	"fmt"
	"slices"

	"coven/shared/catalog"
	"coven/shared/ledger"
)

// The order of a rollout is a pure function of the view. Only nodes that stay,
// and have run at least once, have a place in it.

type member struct {
	ledger.Grant
	RolloutBag
}

func (v View) members() (all []member) {
	for _, g := range v.Nodes() {
		if bag := v.Records[g.Unit].Rollout; bag != nil && g.Alive() && bag.Running.Revision > 0 {
			all = append(all, member{g, *bag})
		}
	}
	return all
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
func (v View) behind(stages []upgradeStage) string {
	members := v.members()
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
func (v View) ControlPlaneBehind() string { return v.behind(upgradeStages[:len(upgradeStages)-1]) }

// Next is the furthest setup that a node may move to now. If that falls short of
// the spec, waits says what for.
func (v View) Next(g ledger.Grant, running ledger.Setup) (next ledger.Setup, waits string) {
	next, next.Revision = running, v.Spec.Revision
	target := ledger.SetupOf(v.Spec).Payloads
	at := slices.IndexFunc(upgradeStages, func(s upgradeStage) bool { return *s.part(&next.Payloads) != v.Spec.Payload })
	if at < 0 {
		return next, ""
	}
	for _, m := range v.members() {
		if m.Staged != v.Spec.Payload {
			return next, fmt.Sprintf("waiting for %s to have payload %.12s", m.Unit, v.Spec.Payload)
		}
	}
	if g.Role != catalog.Master {
		at = len(upgradeStages)
	}
	if waits = v.behind(upgradeStages[:at]); waits != "" {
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

// mastersBehind reports whether a master may yet restart for the spec's options. A
// lost one holds nobody up: it gets its turn when it is back.
func (v View) mastersBehind(lost func(ledger.Unit) bool) bool {
	return slices.ContainsFunc(v.members(), func(m member) bool {
		return m.Role == catalog.Master && m.Running.Revision != v.Spec.Revision && !lost(m.Unit)
	})
}

// AddonsDue reports whether the add-ons are to be tried on the spec now.
func (v View) AddonsDue(lost func(ledger.Unit) bool) bool {
	if _, halted := v.Halted(); halted || v.Rollout.Applied().Equal(ledger.AddonsOf(v.Spec)) || v.mastersBehind(lost) {
		return false
	}
	return v.Rollout.Addons.Payload == v.Spec.Payload || v.ControlPlaneBehind() == "" &&
		!slices.ContainsFunc(v.members(), func(m member) bool { return m.Staged != v.Spec.Payload })
}

// mayGo reports whether a node asks for a step that is still wanted.
func (v View) mayGo(m member, lost func(ledger.Unit) bool) bool {
	if _, holds := v.Turn(m.Unit); m.Wants == nil || holds || lost(m.Unit) {
		return false
	}
	h, halted := v.Halted()
	if m.Wants.OnlyRenews() {
		return !h.Renewal || h.Unit.App() != m.Unit.App()
	}
	return !halted && m.Wants.To.Revision == v.Spec.Revision
}

// NextTurn picks the node that is to go now: one master at a time, and then the
// workers of one application after another, by their numbers. If none may go for
// a reason that needs an operator, it says that.
func (v View) NextTurn(lost func(ledger.Unit) bool) (unit ledger.Unit, step ledger.Step, waits string) {
	members := v.members()
	asking := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !v.mayGo(m, lost) })
	// An unwell master holds up the others, and the step may be its cure. An unwell
	// worker goes last, since its trial would halt the rest for a fault that it had before.
	rank := func(m member) (n int) {
		master, turns := m.Role == catalog.Master, v.Rollout.Turns
		for _, later := range []bool{!master, master == m.Healthy, len(turns) > 0 && turns[0].Unit.App() != m.Unit.App()} {
			if n *= 2; later {
				n++
			}
		}
		return n
	}
	slices.SortStableFunc(asking, func(a, b member) int { return rank(a) - rank(b) })
	type kind struct {
		app                     string
		healthy, drains, renews bool
	}
	held := map[kind]bool{}
	for _, m := range asking {
		k := kind{m.Unit.App(), m.Healthy, m.Wants.Drain != "", m.Wants.OnlyRenews()}
		if held[k] {
			continue
		}
		free, why := v.isFree(m, members, lost)
		if free {
			return m.Unit, *m.Wants, ""
		}
		held[k], waits = true, cmp.Or(waits, why)
	}
	return "", ledger.Step{}, waits
}

func (v View) isFree(m member, members []member, lost func(ledger.Unit) bool) (free bool, why string) {
	app, turns := m.Unit.App(), v.Rollout.Turns
	var units, done int
	var down []ledger.Unit
	for _, other := range members {
		if other.Unit.App() != app {
			continue
		}
		if units++; other.Running.Follows(m.Wants.To) {
			done++
		}
		if _, holds := v.Turn(other.Unit); !holds && other.Unit != m.Unit && (lost(other.Unit) || !other.Healthy) {
			down = append(down, other.Unit)
		} else if !m.Wants.OnlyRenews() && other.Unit.Compare(m.Unit) < 0 && !holds && v.isAssessing(other) {
			return false, ""
		}
	}
	limit := v.Spec.MaxUnavailable(app, units)
	if len(turns) > 0 && (turns[0].Unit.App() != app || len(turns) >= limit || done == 0) {
		if i := slices.IndexFunc(turns, func(t ledger.Turn) bool { return lost(t.Unit) }); i >= 0 {
			why = fmt.Sprintf("%s has the turn and does not answer; start it, or remove it with --force", turns[i].Unit)
		}
		return false, why
	}
	// Restarting a worker's services takes no pod away, so a node that is down does not count against it.
	if m.Healthy && (m.Role == catalog.Master || m.Wants.Drain != "") && len(turns)+len(down) >= limit {
		return false, fmt.Sprintf("%s is not healthy; mend it, or remove it", down[0])
	}
	if m.Role == catalog.Master || m.Wants.OnlyRenews() {
		return true, ""
	}
	if v.mastersBehind(lost) {
		return false, "the masters go first"
	}
	if v.Rollout.Trial != nil || v.AddonsDue(lost) {
		return false, "the add-ons go first"
	}
	return true, ""
}

// isAssessing reports whether a node is about to say if it needs a turn.
func (v View) isAssessing(m member) bool {
	state := v.Records[m.Unit].Status.State
	return m.Assessed != v.Spec.Revision && state != Blocked && state != Error
}

// OnlyEtcdOf reports whether nothing but etcd runs from a payload that is in use.
func (v View) OnlyEtcdOf(id string) bool {
	return id != v.Rollout.Addons.Payload && id != v.Rollout.Applied().Payload && !slices.ContainsFunc(v.setups(), func(s ledger.Setup) bool {
		return slices.Contains(s.List()[1:], id)
	})
}

// setups lists those that any node runs, or may be trying.
func (v View) setups() (all []ledger.Setup) {
	for _, g := range v.Nodes() {
		setup := ledger.SetupOf(v.Spec)
		if bag := v.Records[g.Unit].Rollout; bag != nil && bag.Running.Revision > 0 {
			setup = bag.Running
		} else if v.ControlPlaneBehind() != "" {
			// It waits to start.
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
	ids := []string{v.Rollout.Addons.Payload, v.Rollout.Applied().Payload}
	for _, s := range v.setups() {
		ids = append(ids, s.List()...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
