package commit

import (
	"testing"

	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/sample"
)

func TestRekeyingWaitsForOlderAgentsAndRollouts(t *testing.T) {
	l := sample.Ledger(t)
	l.Former = []ledger.FormerSecret{{Ref: spec.RefOf("a plain digest")}}
	runs := func(agent string) relation.Record { return relation.Record{Applied: relation.Applied{Agent: agent}} }
	v := relation.View{Ledger: l, Records: map[ledger.Unit]relation.Record{"master/0": runs("new"), "worker/0": runs("old")}}
	older := rekeyDue(v, "new")
	v.Records["worker/0"] = relation.Record{Applied: relation.Applied{Agent: "new", OnTrial: true}}
	if rekeyDue(v, "new") {
		t.Error("due while an older agent may come back")
	}
	v.Records["worker/0"] = runs("new")
	due := rekeyDue(v, "new")
	v.Rollout.Turns = []ledger.Turn{{Unit: "worker/0"}}
	if older || !due || rekeyDue(v, "new") {
		t.Errorf("due with an older agent: %t; with none: %t; during a turn: %t", older, due, rekeyDue(v, "new"))
	}
}
