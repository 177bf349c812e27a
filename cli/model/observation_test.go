package model_test

import (
	"testing"

	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/models"
)

func TestResolve(t *testing.T) {
	o := models.Deployed(t)
	for name, want := range map[string]string{
		"master/leader": "master has no leader now", "wroker/leader": `did you mean "worker"`,
		"worker": "not a unit name", "worker/01": "not a unit name", "worker/7": "has no unit worker/7",
	} {
		if _, err := o.Resolve(name); !models.Says(err, want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
	o.View.Records["master/0"] = relation.Record{Unit: "master/0", Peers: &relation.PeersBag{Term: 1}}
	for name, want := range map[string]ledger.Unit{"worker/1": "worker/1", "worker/leader": "worker/0", "master/leader": "master/0"} {
		if g, err := o.Resolve(name); err != nil || g.Unit != want {
			t.Errorf("%s gives %s, %v; want %s", name, g.Unit, err, want)
		}
	}
}
