package scale

import (
	"testing"

	"coven/shared/ledger"
	"coven/test/models"
)

func TestARemovalIsCalledOffOnlyWhileItDrains(t *testing.T) {
	depart := func(unit ledger.Unit, force bool) ledger.Ledger {
		return models.Applied(t, models.Deployed(t).View.Ledger, ledger.Proposal{Depart: &ledger.Departure{Units: []ledger.Unit{unit}, Force: force}})
	}
	stay := ledger.Proposal{Stay: []ledger.Unit{"worker/1"}}
	if _, err := ledger.FinishDrain(models.Applied(t, depart("worker/1", false), stay), "worker/1"); !models.Says(err, "called off") {
		t.Errorf("a drain that ends after the cancellation: %v", err)
	}
	drained, err := ledger.FinishDrain(depart("worker/1", false), "worker/1")
	if err != nil {
		t.Fatal(err)
	}
	for name, l := range map[string]ledger.Ledger{"drained": drained, "forced": depart("worker/1", true)} {
		if _, err := ledger.Apply(l, stay); !models.Says(err, "cannot call off") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnApplicationWithUnitsIsNotRemoved(t *testing.T) {
	for app, want := range map[string]string{"worker": "still has units", "master": "control plane"} {
		if _, err := ledger.Apply(models.Deployed(t).View.Ledger, ledger.Proposal{Remove: app}); !models.Says(err, want) {
			t.Errorf("%s: got %v", app, err)
		}
	}
}
