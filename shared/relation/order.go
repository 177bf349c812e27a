package relation

import (
	"fmt"
	"slices"

	"coven/shared/catalog"
)

// The order of a rollout is a pure function of the view. Only nodes that stay,
// and have run at least once, have a place in it.

type member struct {
	Grant
	RolloutBag
}

func (v View) members() (all []member) {
	for _, g := range v.Nodes() {
		if bag := v.Records[g.Unit].Rollout; bag != nil && g.Life == Alive && bag.Running.Revision > 0 {
			all = append(all, member{g, *bag})
		}
	}
	return all
}

// upgradeStage is a part that every master moves before any moves the next.
type upgradeStage struct {
	name string
	part func(*Payloads) *string
}

var upgradeStages = []upgradeStage{
	{"etcd", func(p *Payloads) *string { return &p.Etcd }},
	{"the API server", func(p *Payloads) *string { return &p.ControlPlane }},
	{"the controllers", func(p *Payloads) *string { return &p.Controllers }},
	{"the kubelet", func(p *Payloads) *string { return &p.Node }},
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
func (v View) Next(g Grant, running Setup) (next Setup, waits string) {
	next, next.Revision = running, v.Spec.Revision
	target := SetupOf(v.Spec).Payloads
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

// mastersBehind names a master that may yet restart for the spec's options. A
// lost one holds nobody up: it gets its turn when it is back.
func (v View) mastersBehind(lost func(Unit) bool) Unit {
	for _, m := range v.members() {
		if m.Role == catalog.Master && m.Running.Revision != v.Spec.Revision && !lost(m.Unit) {
			return m.Unit
		}
	}
	return ""
}

// AddonsDue reports whether the add-ons are to be tried on the spec now.
func (v View) AddonsDue(lost func(Unit) bool) bool {
	if _, halted := v.Halted(); halted || v.Rollout.Applied().Equal(AddonsOf(v.Spec)) || v.mastersBehind(lost) != "" {
		return false
	}
	return v.Rollout.Addons.Payload == v.Spec.Payload || v.ControlPlaneBehind() == "" &&
		!slices.ContainsFunc(v.members(), func(m member) bool { return m.Staged != v.Spec.Payload })
}

// mayGo reports whether a node asks for a step that is still wanted.
func (v View) mayGo(m member, lost func(Unit) bool) bool {
	if _, holds := v.Turn(m.Unit); m.Wants == nil || holds || lost(m.Unit) {
		return false
	}
	h, halted := v.Halted()
	if m.Wants.OnlyRenews() {
		return !h.Renewal
	}
	return !halted && m.Wants.To.Revision == v.Spec.Revision
}

// NextTurn picks the node that is to go now: one master at a time, and then the
// workers of one application after another. If a node waits and none may go, it says why.
func (v View) NextTurn(lost func(Unit) bool) (unit Unit, step Step, waits string) {
	members := v.members()
	asking := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !v.mayGo(m, lost) })
	if len(asking) == 0 {
		return "", Step{}, ""
	}
	// A node that is down already costs nothing more, and the step may be its cure.
	rank := func(m member) (n int) {
		for _, later := range []bool{m.Role != catalog.Master, len(v.Rollout.Turns) > 0 && v.Rollout.Turns[0].Unit.App() != m.Unit.App(), m.Healthy} {
			if n *= 2; later {
				n++
			}
		}
		return n
	}
	slices.SortStableFunc(asking, func(a, b member) int { return rank(a) - rank(b) })
	for _, m := range asking {
		why := v.obstacle(m, members, lost)
		if why == "" {
			return m.Unit, *m.Wants, ""
		}
		if waits == "" {
			waits = why
		}
	}
	return "", Step{}, waits
}

func (v View) obstacle(m member, members []member, lost func(Unit) bool) string {
	app, turns := m.Unit.App(), v.Rollout.Turns
	var units, done int
	var down []Unit
	for _, other := range members {
		if other.Unit.App() != app {
			continue
		}
		if units++; other.Running.Follows(m.Wants.To) {
			done++
		}
		if _, holds := v.Turn(other.Unit); !holds && other.Unit != m.Unit && (lost(other.Unit) || !other.Healthy) {
			down = append(down, other.Unit)
		}
	}
	limit := v.Spec.MaxUnavailable(app, units)
	if done == 0 {
		limit = 1
	}
	if len(turns) > 0 && (turns[0].Unit.App() != app || len(turns) >= limit) {
		if lost(turns[0].Unit) {
			return fmt.Sprintf("%s has the turn and does not answer; start it, or remove it with --force", turns[0].Unit)
		}
		return string(turns[0].Unit) + " has the turn"
	}
	// Restarting a worker's services takes no pod away, so a node that is down does not count against it.
	if m.Healthy && (m.Role == catalog.Master || m.Wants.Drain != "") && len(turns)+len(down) >= limit {
		return fmt.Sprintf("%s is not healthy; mend it, or remove it", down[0])
	}
	if m.Role == catalog.Master || m.Wants.OnlyRenews() {
		return ""
	}
	if master := v.mastersBehind(lost); master != "" {
		return string(master) + " goes first"
	}
	if v.Rollout.Trial != nil || v.AddonsDue(lost) {
		return "the add-ons go first"
	}
	return ""
}

// PayloadsInUse lists those that any node or the add-ons run, or may be trying.
func (v View) PayloadsInUse() []string {
	ids := []string{v.Rollout.Addons.Payload, v.Rollout.Applied().Payload}
	for _, g := range v.Nodes() {
		setup := SetupOf(v.Spec)
		if bag := v.Records[g.Unit].Rollout; bag != nil && bag.Running.Revision > 0 {
			setup = bag.Running
		}
		ids = append(ids, setup.List()...)
	}
	for _, t := range v.Rollout.Turns {
		ids = append(ids, t.To.List()...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
