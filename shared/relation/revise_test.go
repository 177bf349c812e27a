package relation

import (
	"fmt"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func labelled(labels string) Proposal {
	return configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: labels})
}

func labelsOf(l Ledger) string { return l.Spec.Applications["worker"].Options[catalog.OptLabels] }

func TestOfTwoChangesFromOneRevisionTheSecondIsTold(t *testing.T) {
	first, second := labelled("a=1"), labelled("a=2")
	first.Base, second.Base = 1, 1
	l := apply(t, sample(t), first)
	_, err := l.Apply(second)
	wantFault(t, err, "made from revision 1, and another has made revision 2")
	if again := apply(t, l, first); again.Version != l.Version {
		t.Error("a repeat of the first changed the ledger")
	}
}

// recorded applies proposals, and keeps each spec as the masters do.
func recorded(t *testing.T, l Ledger, proposals ...Proposal) (Ledger, []Revision) {
	history := []Revision{{Spec: l.Spec}}
	for _, p := range proposals {
		l = apply(t, l, p)
		history = append(history, Revision{Spec: l.Spec})
	}
	return l, history
}

func TestRollBack(t *testing.T) {
	l, history := recorded(t, sample(t), labelled("a=1"), Proposal{Unrelate: control("worker")}, labelled("a=2"),
		configure("gpu", catalog.Worker, nil), Proposal{Relate: control("gpu")}, load("1", "app:v1"), Proposal{Upgrade: "new"})
	for revision, want := range map[uint64]string{0: "5 a=2 0", 3: "3 a=1 1", 2: "2 a=1 2", 1: "1  2"} {
		p, to, err := l.RollBack(history, revision)
		check(t, err)
		back := apply(t, l, p)
		if got := fmt.Sprint(to, " ", labelsOf(back), " ", len(back.Spec.Relations)); got != want {
			t.Errorf("to %d: got %q, want %q", revision, got, want)
		}
		if s := back.Spec; s.Revision != l.Spec.Revision+1 || s.Payload != "new" || len(s.Images) != 1 || s.Applications["gpu"].Role == "" {
			t.Errorf("to %d: lost something: %+v", revision, s)
		}
	}
	_, _, err := l.RollBack(history, 99)
	wantFault(t, err, "no revision 99")
	_, _, err = l.RollBack(history[5:], 0)
	wantFault(t, err, "no earlier revision")
}

func TestASecretIsKeptAsLongAsTheHistoryNamesIt(t *testing.T) {
	key := spec.RefOf("old")
	l := apply(t, sample(t), configure("master", catalog.Master, spec.Options{catalog.OptCephKey: string(key)}), configure("master", catalog.Master, nil))
	for i := range HistoryLength {
		inHistory := l.Spec.Revision-HistoryLength+1 <= 2 || l.Spec.Revision < HistoryLength
		if slices.Contains(l.SecretRefs(), key) != inHistory {
			t.Fatalf("at revision %d it is kept: %v", l.Spec.Revision, !inHistory)
		}
		l = apply(t, l, labelled(fmt.Sprint("n=", i)))
	}
}

func TestJujuOptionsThatAreHeldOrRolledBackWaitForApply(t *testing.T) {
	hold := func(value string) Proposal {
		return configure("master", catalog.Master, spec.Options{catalog.OptHoldChanges: value})
	}
	want := func(l Ledger, labels string, held int) {
		t.Helper()
		if labelsOf(l) != labels || len(l.Held) != held {
			t.Errorf("labels are %q and %d applications are held; want %q and %d", labelsOf(l), len(l.Held), labels, held)
		}
	}
	juju := sample(t)
	juju.Juju = true

	l := apply(t, juju, hold("true"), labelled("a=1"))
	want(l, "", 1)
	if again := apply(t, l, hold("true"), labelled("a=1")); again.Version != l.Version {
		t.Error("the same offers changed the ledger")
	}
	want(apply(t, l, Proposal{Release: true}), "a=1", 0)
	want(apply(t, l, labelled("")), "", 0)
	want(apply(t, l, hold("false")), "a=1", 0)
	_, err := l.Apply(labelled("not a label"))
	wantFault(t, err, "option labels of worker")

	l, history := recorded(t, juju, labelled("a=1"))
	p, _, err := l.RollBack(history, 0)
	check(t, err)
	l = apply(t, l, p, labelled("a=1"))
	want(l, "", 1)
	want(apply(t, l, labelled("a=2")), "a=2", 0)
	want(apply(t, l, Proposal{Release: true}), "a=1", 0)

	want(apply(t, sample(t), hold("true"), labelled("a=1")), "a=1", 0)
}
