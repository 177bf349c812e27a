package rollout

import (
	"testing"

	"coven/shared/ledger"
)

// step moves the keys on. With reissue, that restarts the kubelet.
func (r *rig) step(reissue bool) {
	keys := &r.view.Keys
	keys.Before = new(keys.Now)
	if keys.Now.Step++; reissue {
		keys.Now.Reissued = ledger.Version{Revision: keys.Now.Step}
	}
}

func (r *rig) wantKeys(step uint64, asks bool) {
	r.t.Helper()
	if r.ran.Keys != step || r.bag.Running.Keys != step || (r.bag.Wants != nil) != asks {
		r.t.Fatalf("renders step %d and reports %+v; want step %d", r.ran.Keys, r.bag, step)
	}
}

func TestKeysNeedATurnOnlyIfTheyRestartSomething(t *testing.T) {
	r := newRig(t)
	r.step(false)
	r.passes(2)
	r.wantKeys(1, false)
	r.step(true)
	r.passes(2)
	r.wantKeys(1, true)
	r.grant()
	r.passes(8)
	r.wantKeys(2, false)
}

func TestANodeThatMissedStepsCatchesUpWithNoTurn(t *testing.T) {
	r := newRig(t)
	r.step(true)
	r.step(true)
	r.restart()
	r.passes(1)
	r.wantKeys(2, false)
}
