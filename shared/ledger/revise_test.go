package ledger_test

import (
	"fmt"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func labelled(labels string) ledger.Proposal {
	return sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: labels})
}

func labelsOf(l ledger.Ledger) string {
	return l.Spec.Applications["worker"].Options[catalog.OptLabels]
}

func TestOfTwoChangesFromOneRevisionTheSecondIsTold(t *testing.T) {
	first, second := labelled("a=1"), labelled("a=2")
	first.Base, second.Base = 1, 1
	l := sample.Apply(t, sample.Ledger(t), first)
	_, err := ledger.Apply(l, second)
	sample.WantFault(t, err, "made from revision 1, and another has made revision 2")
	if again := sample.Apply(t, l, first); again.Version != l.Version {
		t.Error("a repeat of the first changed the ledger")
	}
}

// recorded applies proposals, and keeps each spec as the masters do.
func recorded(t *testing.T, l ledger.Ledger, proposals ...ledger.Proposal) (ledger.Ledger, []ledger.Revision) {
	history := []ledger.Revision{{Spec: l.Spec}}
	for _, p := range proposals {
		l = sample.Apply(t, l, p)
		history = append(history, ledger.Revision{Spec: l.Spec})
	}
	return l, history
}

func TestRollBack(t *testing.T) {
	l, history := recorded(t, sample.Ledger(t), labelled("a=1"), ledger.Proposal{Unrelate: sample.Control("worker")}, labelled("a=2"),
		sample.Configure("gpu", catalog.Worker, nil), ledger.Proposal{Relate: sample.Control("gpu")}, sample.Load("1", "app:v1"), ledger.Proposal{Upgrade: "new"})
	for revision, want := range map[uint64]string{0: "5 a=2 0", 3: "3 a=1 1", 2: "2 a=1 2", 1: "1  2"} {
		p, to, err := ledger.RollBack(l, history, revision)
		sample.Check(t, err)
		back := sample.Apply(t, l, p)
		if got := fmt.Sprint(to, " ", labelsOf(back), " ", len(back.Spec.Relations)); got != want {
			t.Errorf("to %d: got %q, want %q", revision, got, want)
		}
		if s := back.Spec; s.Revision != l.Spec.Revision+1 || s.Payload != "new" || len(s.Images) != 1 || s.Applications["gpu"].Role == "" {
			t.Errorf("to %d: lost something: %+v", revision, s)
		}
	}
	_, _, err := ledger.RollBack(l, history, 99)
	sample.WantFault(t, err, "no revision 99")
	_, _, err = ledger.RollBack(l, history[5:], 0)
	sample.WantFault(t, err, "no earlier revision")
}

func TestASecretIsKeptAsLongAsTheHistoryNamesIt(t *testing.T) {
	key := spec.RefOf("old")
	l := sample.Apply(t, sample.Ledger(t), sample.Configure("master", catalog.Master, spec.Options{catalog.OptCephKey: string(key)}), sample.Configure("master", catalog.Master, nil))
	for i := range ledger.HistoryLength {
		inHistory := l.Spec.Revision-ledger.HistoryLength+1 <= 2 || l.Spec.Revision < ledger.HistoryLength
		if slices.Contains(l.SecretRefs(), key) != inHistory {
			t.Fatalf("at revision %d it is kept: %v", l.Spec.Revision, !inHistory)
		}
		l = sample.Apply(t, l, labelled(fmt.Sprint("n=", i)))
	}
}

func TestJujuOptionsThatAreHeldOrRolledBackWaitForApply(t *testing.T) {
	hold := func(value string) ledger.Proposal {
		return sample.Configure("master", catalog.Master, spec.Options{catalog.OptHoldChanges: value})
	}
	want := func(l ledger.Ledger, labels string, held int) {
		t.Helper()
		if labelsOf(l) != labels || len(l.Held) != held {
			t.Errorf("labels are %q and %d applications are held; want %q and %d", labelsOf(l), len(l.Held), labels, held)
		}
	}
	juju := sample.Ledger(t)
	juju.Juju = true

	l := sample.Apply(t, juju, hold("true"), labelled("a=1"))
	want(l, "", 1)
	if again := sample.Apply(t, l, hold("true"), labelled("a=1")); again.Version != l.Version {
		t.Error("the same offers changed the ledger")
	}
	want(sample.Apply(t, l, ledger.Proposal{Release: true}), "a=1", 0)
	want(sample.Apply(t, l, labelled("")), "", 0)
	want(sample.Apply(t, l, hold("false")), "a=1", 0)
	_, err := ledger.Apply(l, labelled("not a label"))
	sample.WantFault(t, err, "option labels of worker")

	l, history := recorded(t, juju, labelled("a=1"))
	p, _, err := ledger.RollBack(l, history, 0)
	sample.Check(t, err)
	l = sample.Apply(t, l, p, labelled("a=1"))
	want(l, "", 1)
	want(sample.Apply(t, l, labelled("a=2")), "a=2", 0)
	want(sample.Apply(t, l, ledger.Proposal{Release: true}), "a=1", 0)

	want(sample.Apply(t, sample.Ledger(t), hold("true"), labelled("a=1")), "a=1", 0)
}
