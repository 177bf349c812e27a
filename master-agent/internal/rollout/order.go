package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"coven/master-agent/internal/addons"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// mayGo reports whether a node asks for a step that is still wanted.
func mayGo(v relation.View, m relation.RolloutNode, lost func(ledger.Unit) bool) bool {
	if _, holds := v.Turn(m.Unit); m.Wants == nil || holds || lost(m.Unit) {
		return false
	}
	h, halted := v.Halted()
	if m.Wants.OnlyRenews() {
		return !h.Renewal || h.Unit.App() != m.Unit.App()
	}
	return !halted && m.Wants.To.Revision == v.Spec.Revision
}

// NextTurn picks the node that is to go now: one master at a time, and then the workers of one
// application after another, by their numbers. If no node may go, waits tells an operator why.
func NextTurn(v relation.View, lost func(ledger.Unit) bool) (unit ledger.Unit, step ledger.Step, waits string) {
	members := v.RolloutNodes()
	asking := slices.DeleteFunc(slices.Clone(members), func(m relation.RolloutNode) bool { return !mayGo(v, m, lost) })
	// An unhealthy master goes first: it holds up the others, and the step may cure it. An unhealthy
	// worker goes last, since its trial would halt the rollout for a fault that it had before.
	rank := func(m relation.RolloutNode) (n int) {
		master, turns := m.Role == catalog.Master, v.Rollout.Turns
		for _, later := range []bool{!master, master == m.Healthy, len(turns) > 0 && turns[0].Unit.App() != m.Unit.App()} {
			if n *= 2; later {
				n++
			}
		}
		return n
	}
	slices.SortStableFunc(asking, func(a, b relation.RolloutNode) int { return rank(a) - rank(b) })
	type kind struct {
		app                     string
		healthy, drains, renews bool
	}
	blocked := map[kind]bool{}
	for _, m := range asking {
		k := kind{m.Unit.App(), m.Healthy, m.Wants.Drain != "", m.Wants.OnlyRenews()}
		if blocked[k] {
			continue
		}
		free, why := isFree(v, m, members, lost)
		if free {
			return m.Unit, *m.Wants, ""
		}
		blocked[k], waits = true, cmp.Or(waits, why)
	}
	return "", ledger.Step{}, waits
}

func isFree(v relation.View, m relation.RolloutNode, members []relation.RolloutNode, lost func(ledger.Unit) bool) (free bool, why string) {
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
		} else if !m.Wants.OnlyRenews() && other.Unit.Compare(m.Unit) < 0 && !holds && v.Assessing(other) {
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
	if v.MastersBehind(lost) {
		return false, "the masters go first"
	}
	if v.Rollout.Trial != nil || addons.Due(v, lost) {
		return false, "the add-ons go first"
	}
	return true, ""
}
