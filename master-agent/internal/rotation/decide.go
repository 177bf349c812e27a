// Package rotation is the leader's side of replacing the cluster's keys.
//
// Next decides, and does no I/O. Rotator carries its answers out. The nodes follow in ordinary rollouts.
package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/master-agent/internal/ceph"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// RereadTime is how long the old keys stay trusted after pods have the new files. client-go reads its token once a minute.
const RereadTime = 70 * time.Second

// Move is what the leader does next about a rotation.
type Move int

// The moves.
const (
	// Wait changes nothing.
	Wait Move = iota
	// MakeKeys makes the new keys.
	MakeKeys
	// EndTurn takes the turn from a worker that the rotation goes on without.
	EndTurn
	// MarkReissued starts RereadTime.
	MarkReissued
	// Advance does the stage's work in the cluster, and then starts the next stage.
	Advance
)

// Decision is a move, with the unit that it concerns or what it waits for.
type Decision struct {
	Move  Move
	Unit  ledger.Unit
	Waits relation.KeysWait
}

// Observed is what the leader knows besides its view.
type Observed struct {
	Lost func(ledger.Unit) bool
	// HoldsNew is set if the leader has all the rotation's new keys.
	HoldsNew bool
	Now      time.Time
}

func waitFor(fix, format string, args ...any) Decision {
	return Decision{Waits: relation.KeysWait{Cause: "waiting for " + fmt.Sprintf(format, args...), Fix: fix}}
}

// Next decides on the rotation that is under way.
func Next(v relation.View, o Observed) Decision {
	r, step := *v.Keys.Rotation, v.Keys.Now.Step
	if r.Stage == ledger.Sharing && (v.Keys.Before == nil || !o.HoldsNew) {
		return Decision{Move: MakeKeys}
	}
	skips := func(g ledger.Grant) bool { return skipped(v, g, o.Lost) }
	for _, t := range v.Rollout.Turns {
		if g, _ := v.Grant(t.Unit); t.OnlyRenews() && o.Lost(t.Unit) && r.Force && skips(g) {
			return Decision{Move: EndTurn, Unit: t.Unit}
		}
	}
	if behind := v.Select(func(g ledger.Grant) bool { return !skips(g) && !hasTaken(v, g) }); len(behind) > 0 {
		return waitForUnits(v, behind, o.Lost)
	}
	switch {
	case r.Stage == ledger.Reissuing && r.ReachesPods() && r.Reissued.IsZero():
		for _, m := range v.RolloutNodes() {
			bag := cmp.Or(v.Records[m.Unit].Keys, new(relation.KeysBag))
			switch {
			case bag.PodsAt == step || skips(m.Grant) || bag.StalePods != "" && r.Force:
			case bag.StalePods == "":
				return waitFor("", "%s to look at its pods' tokens", m.Unit)
			default:
				return waitFor("if that lasts, delete the pod, or "+withForce(v), "pod %s on %s to get a new token and authority", bag.StalePods, m.Unit)
			}
		}
		return Decision{Move: MarkReissued}
	case r.Stage == ledger.Reissuing && r.ReachesPods() && o.Now.Before(r.Reissued.Add(RereadTime)):
		return waitFor("", "%s, so that programs in pods read their new tokens", RereadTime)
	case r.Stage == ledger.Reissuing && o.Now.Before(r.Since.Add(r.Overlap)):
		return waitFor("", "the overlap to end at %s", r.Since.Add(r.Overlap).UTC().Format(time.RFC3339))
	case r.Stage == ledger.Retiring && r.Kinds.Has(catalog.CephKeys) && v.Storage != nil && v.Storage.Rotating():
		if r.Force && cephAwaitsOnlyLostWorkers(v, o.Lost) {
			break
		}
		if needs := ceph.RotationNeeds(v); needs != "" {
			return waitFor(needs, "new keys to Ceph")
		}
		return waitFor("", "%s", ceph.RotationWaitsFor(v))
	}
	return Decision{Move: Advance}
}

// cephAwaitsOnlyLostWorkers reports whether workers that are off are all that still needs Ceph's old key.
// No other machine can use that key, and the masters delete it once those are back or removed.
func cephAwaitsOnlyLostWorkers(v relation.View, lost func(ledger.Unit) bool) bool {
	left := ceph.RotationAwaitsOnly(v)
	return len(left) > 0 && !slices.ContainsFunc(left, func(g ledger.Grant) bool { return g.Role == catalog.Master || !lost(g.Unit) })
}

// skipped reports whether the rotation goes on without a unit. It catches up by itself.
func skipped(v relation.View, g ledger.Grant, lost func(ledger.Unit) bool) bool {
	r := v.Keys.Rotation
	concerned := r.Kinds.Has(catalog.GossipKey) || r.ReachesPods() && g.Role.IsNode()
	switch {
	case g.Removal == ledger.Evicted:
		return true
	case g.Role == catalog.Master:
		return false
	case !g.Alive() || r.Stage == ledger.Sharing || !concerned:
		return true
	}
	return r.Force && (lost(g.Unit) || isStuck(v, g))
}

// isStuck reports whether a unit has a fault, or took the present step and is still not healthy.
func isStuck(v relation.View, g ledger.Grant) bool {
	r := v.Records[g.Unit]
	unproven := r.Rollout != nil && !r.Rollout.Healthy && r.Rollout.Running.Keys == v.Keys.Now.Step
	return r.Status.State == relation.Blocked || r.Status.State == relation.Error || unproven
}

// hasTaken reports whether a unit is at the present step.
func hasTaken(v relation.View, g ledger.Grant) bool {
	r, rotation, step := v.Records[g.Unit], v.Keys.Rotation, v.Keys.Now.Step
	switch {
	case r.Keys == nil || r.Keys.Step != step:
		return false
	case g.Role == catalog.Master && rotation.Stage != ledger.Sharing && rotation.ReachesControlPlane() && (r.Rollout == nil || r.Rollout.Serving != step):
		return false
	case r.Rollout == nil || r.Rollout.Running.Revision == 0:
		// A node that was never healthy has no turns, and renders the newest step in each pass.
		return true
	}
	// An unhealthy worker takes a step with no trial, and its passes may stop before they install anything.
	return r.Rollout.Running.Keys == step && (r.Rollout.Healthy || g.Role == catalog.Master || !rotation.Reissues(rotation.Stage))
}

// waitForUnits names first what needs an operator.
func waitForUnits(v relation.View, behind []ledger.Grant, lost func(ledger.Unit) bool) Decision {
	if h, halted := v.Halted(); halted && h.Renewal {
		return waitFor(ledger.HaltAdvice(v.Ledger, h), "%s", h.Unit)
	}
	orForce := func(g ledger.Grant) string {
		if g.Role == catalog.Master {
			return ""
		}
		return ", or " + withForce(v)
	}
	// A master that is off holds up the others' turns, even if it has taken this step.
	off := v.Select(func(g ledger.Grant) bool {
		return lost(g.Unit) && (slices.Contains(behind, g) || g.Role == catalog.Master && behind[0].Role == catalog.Master)
	})
	if len(off) > 0 {
		return waitFor("start it, or remove it"+orForce(off[0]), "%s, which is off or out of reach", names(off))
	}
	for _, g := range behind {
		switch r := v.Records[g.Unit]; {
		case r.Keys == nil && r.Status.State == relation.Active:
			return waitFor("run: "+v.Command("refresh"), "%s, whose agent is too old", g.Unit)
		case isStuck(v, g):
			return waitFor("mend it"+orForce(g), "%s, which is %s: %.300s", g.Unit, r.Status.State, r.Status.Message)
		}
	}
	return waitFor("", "%s", names(behind))
}

func withForce(v relation.View) string {
	return "go on without it with: " + ledger.RotateCommand(v.Ledger, v.Keys.Rotation.Kinds, true)
}

// maxNamed bounds the units in a message.
const maxNamed = 3

func names(grants []ledger.Grant) string {
	var units []string
	for _, g := range grants[:min(len(grants), maxNamed)] {
		units = append(units, string(g.Unit))
	}
	if more := len(grants) - len(units); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(units, ", "), more)
	}
	return strings.Join(units, ", ")
}
