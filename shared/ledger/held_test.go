package ledger_test

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func holding(t *testing.T) ledger.Ledger {
	l := sample.Ledger(t)
	l.Juju, l.Spec.Payload = true, "old"
	return sample.Apply(t, l, sample.Configure("master", catalog.Master, spec.Options{catalog.OptHoldChanges: "true"}))
}

func TestAHeldUpgradeWaitsForApply(t *testing.T) {
	start := holding(t)
	held := sample.Apply(t, start, ledger.Proposal{Upgrade: "new"})
	if held.Spec.Revision != start.Spec.Revision || !held.Holds() || sample.Apply(t, held, ledger.Proposal{Upgrade: "new"}).Version != held.Version {
		t.Errorf("holding made revision %d of %d, holds nothing, or is not safe to repeat", held.Spec.Revision, start.Spec.Revision)
	}
	for name, c := range map[string]struct {
		then ledger.Proposal
		want string
	}{
		"apply":                  {ledger.Proposal{Release: true}, "new"},
		"the end of the hold":    {sample.Configure("master", catalog.Master, nil), "new"},
		"the old resource again": {ledger.Proposal{Upgrade: "old"}, "old"},
	} {
		if l := sample.Apply(t, held, c.then); l.Spec.Payload != c.want || l.Holds() {
			t.Errorf("after %s the payload is %q, and %q is held", name, l.Spec.Payload, l.HeldPayload)
		}
	}
}

func TestApplyRefusesAPlanThatIsOutOfDate(t *testing.T) {
	l := sample.Apply(t, holding(t), labelled("a=1"))
	release := ledger.Proposal{Release: true, Planned: l.PlanID()}
	for _, since := range []ledger.Proposal{labelled("a=2"), labelled(""), {Upgrade: "new"}, {Unrelate: sample.Control("worker")}} {
		_, err := ledger.Apply(sample.Apply(t, l, since), release)
		sample.WantFault(t, err, "is out of date")
	}
	if got := labelsOf(sample.Apply(t, l, ledger.Proposal{Reserve: &ledger.Reservation{App: "worker", Units: 1}}, release)); got != "a=1" {
		t.Errorf("the plan that holds gave labels %q", got)
	}
}

func TestOptionsThatAreOfferedToBeHeldStayHeld(t *testing.T) {
	l, offered := sample.Ledger(t), labelled("a=1")
	l.Juju, offered.Hold = true, true
	if l = sample.Apply(t, l, offered, labelled("a=1")); labelsOf(l) != "" || !l.Holds() {
		t.Errorf("the labels are %q", labelsOf(l))
	}
	if l = sample.Apply(t, l, ledger.Proposal{Release: true}, offered); labelsOf(l) != "a=1" || l.Holds() {
		t.Errorf("after apply the labels are %q, and %v is held", labelsOf(l), l.Held)
	}
}
