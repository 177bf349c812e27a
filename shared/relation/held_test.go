package relation

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func holding(t *testing.T) Ledger {
	l := sample(t)
	l.Juju, l.Spec.Payload = true, "old"
	return apply(t, l, configure("master", catalog.Master, spec.Options{catalog.OptHoldChanges: "true"}))
}

func TestAHeldUpgradeWaitsForApply(t *testing.T) {
	start := holding(t)
	held := apply(t, start, Proposal{Upgrade: "new"})
	if held.Spec.Revision != start.Spec.Revision || !held.Holds() || apply(t, held, Proposal{Upgrade: "new"}).Version != held.Version {
		t.Errorf("holding made revision %d of %d, holds nothing, or is not safe to repeat", held.Spec.Revision, start.Spec.Revision)
	}
	for name, c := range map[string]struct {
		then Proposal
		want string
	}{
		"apply":                  {Proposal{Release: true}, "new"},
		"the end of the hold":    {configure("master", catalog.Master, nil), "new"},
		"the old resource again": {Proposal{Upgrade: "old"}, "old"},
	} {
		if l := apply(t, held, c.then); l.Spec.Payload != c.want || l.Holds() {
			t.Errorf("after %s the payload is %q, and %q is held", name, l.Spec.Payload, l.HeldPayload)
		}
	}
}

func TestApplyRefusesAPlanThatIsOutOfDate(t *testing.T) {
	l := apply(t, holding(t), labelled("a=1"))
	release := Proposal{Release: true, Planned: l.PlanID()}
	for _, since := range []Proposal{labelled("a=2"), labelled(""), {Upgrade: "new"}, {Unrelate: control("worker")}} {
		_, err := apply(t, l, since).Apply(release)
		wantFault(t, err, "is out of date")
	}
	if got := labelsOf(apply(t, l, Proposal{Reserve: &Reservation{App: "worker", Units: 1}}, release)); got != "a=1" {
		t.Errorf("the plan that holds gave labels %q", got)
	}
}

func TestOptionsThatAreOfferedToBeHeldStayHeld(t *testing.T) {
	l, offered := sample(t), labelled("a=1")
	l.Juju, offered.Hold = true, true
	if l = apply(t, l, offered, labelled("a=1")); labelsOf(l) != "" || !l.Holds() {
		t.Errorf("the labels are %q", labelsOf(l))
	}
	if l = apply(t, l, Proposal{Release: true}, offered); labelsOf(l) != "a=1" || l.Holds() {
		t.Errorf("after apply the labels are %q, and %v is held", labelsOf(l), l.Held)
	}
}
