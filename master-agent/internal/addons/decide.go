package addons

import (
	"errors"
	"fmt"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/dump"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Due reports whether the add-ons are to be tried on the spec now.
func Due(v relation.View, lost func(ledger.Unit) bool) bool {
	if _, halted := v.Halted(); halted || v.Rollout.Applied().Equal(ledger.AddonsOf(v.Spec)) || v.MastersBehind(lost) {
		return false
	}
	return v.Rollout.Addons.Payload == v.Spec.Payload || v.ControlPlaneBehind() == "" &&
		!slices.ContainsFunc(v.RolloutNodes(), func(m relation.RolloutNode) bool { return m.Staged != v.Spec.Payload })
}

// Verdict is how a trial stands.
type Verdict struct {
	// Waits is what the trial waits for. It is nil if the trial has ended.
	Waits error
	// Failure is why the add-ons go back; it is empty if the trial has passed.
	Failure string
	// Halt is zero unless the failure halts the rollout.
	Halt ledger.Halt
}

// Judge decides how the view's trial stands, from the result of applying it. leader is named in a halt.
func Judge(v relation.View, leader ledger.Unit, result error, lost func(ledger.Unit) bool) (verdict Verdict) {
	good, tried := v.Rollout.Addons, *v.Rollout.Trial
	failure, failed := errors.AsType[*kube.Failure](result)
	if !failed {
		// Kubernetes replaces no pod while one is on a node that is down.
		if down := slices.IndexFunc(v.Nodes(), func(g ledger.Grant) bool { return lost(g.Unit) }); result != nil && down >= 0 {
			result = fmt.Errorf("%w; %s does not answer, so start it or remove it", result, v.Nodes()[down].Unit)
		}
		return Verdict{Waits: result}
	}
	verdict.Failure = fmt.Sprintf("the add-ons went back to their last good state, since %.600s", dump.Quote(failure.Error()))
	// A failure on a spec that was replaced meanwhile says nothing of the new one.
	if tried.Equal(ledger.AddonsOf(v.Spec)) {
		verdict.Halt = ledger.Halt{Revision: v.Spec.Revision, Unit: leader, Cause: verdict.Failure, Upgrade: tried.Payload != good.Payload}
	}
	return verdict
}
