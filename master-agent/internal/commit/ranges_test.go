package commit

import (
	"net/netip"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

func TestARangeWaitsForTheLastOldAgent(t *testing.T) {
	added := catalog.Ranges{netip.MustParsePrefix("10.2.0.0/16")}
	current := relation.Record{Applied: relation.Applied{Agent: "new", KnowsPolicies: true}}
	old := relation.Record{Applied: relation.Applied{Agent: "old"}}
	// worker/1 has published no record yet.
	v := relation.View{
		Ledger:  sample.LedgerOf(t, "10.1.0.0/16", "master/0", "worker/0", "worker/1"),
		Records: map[ledger.Unit]relation.Record{"master/0": current, "worker/0": old},
	}
	sample.WantFault(t, checkAgents(v, added), "the agent of worker/0 is too old")
	sample.Check(t, checkAgents(v, nil))
	v.Records["worker/0"] = current
	sample.Check(t, checkAgents(v, added))
}
