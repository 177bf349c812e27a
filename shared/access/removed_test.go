package access

import (
	"fmt"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/test/sample"
)

// test/access has a real API server run Expression, and compares it with Has.
func TestWhoIsRemoved(t *testing.T) {
	l := sample.Apply(t, sample.Revoke(t, sample.Ledger(t), "e2e/0"), sample.Depart(true, "worker/1"), sample.Depart(false, "master/1"))
	l.Spec = l.Spec.WithMasterOption(catalog.OptMetricsReaders, "old new")
	l.Access = ledger.Access{LastSerial: 5, Users: []ledger.User{{Name: "alice", Serial: 4}}, Readers: map[string]uint64{"new": 5}}
	l.Forgotten.Below = map[string]int{"worker": 4}
	removed := RemovedIn(l)
	for name, want := range map[string]bool{
		"coven:user:alice:4": false, "coven:user:alice:3": true, "coven:user:later:6": false,
		ledger.SharedIdentity: false, ledger.NamedOperators(l)[0].Identity(): false, "coven:operator:operator-00000000": true, "coven:operator:oscar:1": true,
		"coven:metrics:old": false, "coven:metrics:new": true, "coven:metrics:new:5": false,
		"coven:unit:e2e/0": true, "coven:unit:e2e/1": false, "coven:unit:master/1": false,
		"coven:unit:worker/0": false, "coven:unit:worker/1": true, "coven:unit:worker/3": true, "coven:unit:worker/4": false,
		"coven:master": false, "alice": false, "system:node:worker-1": false,
	} {
		if got := removed.Has(name, nil); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if !removed.Has("system:node:worker-0", []string{"system:nodes", "coven:unit:worker/1"}) {
		t.Error("the certificate of a removed unit passes, with a node name that another has")
	}
	if l.Access.SharedRemoved = true; !RemovedIn(l).Has(ledger.SharedIdentity, nil) {
		t.Error("the shared identity stays")
	}
}

func TestANewUserLeavesTheExpressionAsItIs(t *testing.T) {
	l := sample.Ledger(t)
	next, err := ledger.AddUser(l, "alice", ledger.Rights{Role: "view"}, ledger.Stamp{})
	sample.Check(t, err)
	if before, after := RemovedIn(l).Expression("u", "g"), RemovedIn(next).Expression("u", "g"); before != after {
		t.Errorf("got %s, and then %s", before, after)
	}
}

func TestTheExpressionOfTheLargestModelFitsCEL(t *testing.T) {
	const celLimit = 100_000
	l := sample.Ledger(t)
	l.Access.LastSerial, l.Forgotten.Below = 1<<30, map[string]int{"worker": 1 << 20}
	for i := range 5000 {
		l.Grants = append(l.Grants, ledger.Grant{Enrolment: ledger.Enrolment{Unit: ledger.NewUnit("worker", 900_000+i)}})
		if i < 2000 {
			l.Access.Users = append(l.Access.Users, ledger.User{Name: "user", Serial: uint64(1<<29 + i)})
			l.Forgotten.Below[fmt.Sprint("pool-", i)] = 10
		}
	}
	if size := len(RemovedIn(l).Expression("request.userInfo.username", "request.userInfo.groups")); size > celLimit {
		t.Errorf("the expression has %d characters", size)
	}
}

func TestPodsOfANodeWhoseNameIsUsedAgainPass(t *testing.T) {
	l := sample.Apply(t, sample.Revoke(t, sample.Revoke(t, sample.Ledger(t), "worker/0"), "e2e/0"), sample.Depart(true, "worker/1"))
	if got := RemovedNodes(l); !slices.Equal(got, []string{"worker-0", "worker-1"}) {
		t.Errorf("got %v", got)
	}
	heir := sample.Enrol("worker/2")
	heir.Node = "worker-0"
	if got := RemovedNodes(sample.Apply(t, l, sample.Reserve("worker", 1), sample.Admit(heir))); !slices.Equal(got, []string{"worker-1"}) {
		t.Errorf("with the name in use, got %v", got)
	}
}
