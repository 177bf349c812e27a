package addons

import (
	"testing"

	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

func TestDNSPodsAreReplacedOnceEveryNodeInReachHasHadItsTurn(t *testing.T) {
	v := relation.View{Ledger: sample.LedgerOf(t, "10.1.0.0/16", "master/0", "worker/0"), Records: map[ledger.Unit]relation.Record{}}
	v.Spec.Revision = 2
	run := func(unit ledger.Unit, revision uint64) {
		v.Records[unit] = relation.Record{Rollout: &relation.RolloutBag{Running: ledger.Setup{Revision: revision}}}
	}
	run("master/0", 2)
	run("worker/0", 1)
	noneLost := func(ledger.Unit) bool { return false }
	if _, behind := replacementOccasion(v, noneLost); behind != "worker/0" {
		t.Errorf("it waits for %q", behind)
	}
	without, behind := replacementOccasion(v, func(u ledger.Unit) bool { return u == "worker/0" })
	if without == "" || behind != "" {
		t.Errorf("with the worker lost: got %q, waiting for %q", without, behind)
	}
	run("worker/0", 2)
	if with, behind := replacementOccasion(v, noneLost); with == without || behind != "" {
		t.Errorf("with the worker back: got %q, waiting for %q", with, behind)
	}
}
