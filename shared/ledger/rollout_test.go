package ledger_test

import (
	"errors"
	"testing"

	"coven/shared/ledger"
	"coven/test/sample"
)

func TestATurnIsNotGivenOnAnOldLedger(t *testing.T) {
	seen := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "master/2")
	give := func(unit ledger.Unit) ledger.Change {
		return ledger.RolloutChange(seen.Version, func(r *ledger.Rollout) { r.Put(ledger.Turn{Unit: unit, Since: seen.Version}) })
	}
	first, err := give("master/0")(seen)
	if _, holds := first.Turn("master/0"); err != nil || !holds {
		t.Fatalf("the first leader got %+v, %v", first.Rollout.Turns, err)
	}
	second, err := give("master/1")(first)
	if !errors.Is(err, ledger.ErrChanged) || len(second.Rollout.Turns) != 1 {
		t.Errorf("a leader that missed the first turn got %+v, %v", second.Rollout.Turns, err)
	}
}
