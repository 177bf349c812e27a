package api

import (
	"fmt"
	"slices"
	"testing"

	"coven/shared/ledger"
	"coven/shared/spec"
)

func TestTheTimelineKeepsTheOrderOfCommits(t *testing.T) {
	entry := func(revision uint64) Entry {
		return Entry{Revision: ledger.Revision{Spec: spec.Spec{Revision: revision}}}
	}
	event := func(by string, revision uint64, revised bool, changes ...string) ledger.Event {
		return ledger.Event{Stamp: ledger.Stamp{By: by}, Revision: revision, Revised: revised, Changes: changes}
	}
	// A restore has lost revision 5.
	history := History{entry(3), entry(4), entry(6)}.With([]ledger.Event{
		event("a", 2, true), event("b", 2, false, "older"), event("c", 3, true), event("d", 3, false, "between"), event("e", 6, true, "restore"), event("f", 6, false, "last"),
	})
	var got []string
	for _, item := range history.Timeline() {
		got = append(got, fmt.Sprintf("%s,%s,%.8s", item.Revision, item.By, item.Changes[0]))
	}
	if want := []string{",b,older", "3,c,the same", ",d,between", "4,,the same", "6,e,restore", ",f,last"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
