package relation

import (
	"fmt"
	"testing"

	"coven/shared/ledger"
	"coven/test/sample"
)

func TestLeaderHasTheHighestTerm(t *testing.T) {
	for terms, want := range map[[2]int64]ledger.Unit{{0, 0}: "", {3, 0}: "master/0", {3, 4}: "master/1", {5, 4}: "master/0"} {
		v := View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]Record{}}
		for i, term := range terms {
			u := ledger.NewUnit("master", i)
			v.Records[u] = Record{Unit: u, Peers: &PeersBag{Term: term}}
		}
		if got, ok := v.Leader(); got.Unit != want || ok != (want != "") {
			t.Errorf("terms %v: got %q, %v", terms, got.Unit, ok)
		}
	}
}

func TestADepartingMasterServesUntilAnotherHasComeUp(t *testing.T) {
	const both, other = "[172.17.0.0:6443 172.17.0.1:6443]", "[172.17.0.1:6443]"
	l := sample.Apply(t, sample.Ledger(t), sample.Depart(false, "master/0"))
	for _, c := range []struct {
		standing Membership
		applied  uint64
		want     string
	}{{Learner, 1, both}, {Voter, 0, both}, {Voter, 1, other}} {
		v := View{Ledger: l, Records: map[ledger.Unit]Record{
			"master/0": {Peers: &PeersBag{Etcd: Voter}, Applied: Applied{Revision: 1}},
			"master/1": {Peers: &PeersBag{Etcd: c.standing}, Applied: Applied{Revision: c.applied}},
		}}
		if got := fmt.Sprint(v.APIServers()); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
