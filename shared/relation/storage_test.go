package relation

import (
	"net/netip"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// fenced is a view in which worker/0 is fenced.
func fenced(t *testing.T) (View, Fence) {
	t.Helper()
	l := sample(t)
	f := Fence{Unit: "worker/0", Node: "worker-0", Addresses: []netip.Addr{grant(t, l, "worker/0").Address}}
	l, err := l.Fence(f)
	check(t, err)
	if again, err := l.Fence(f); err != nil || again.Version != l.Version {
		t.Fatalf("fencing twice gives %+v, %v", again.Fences, err)
	}
	return View{l, map[Unit]Record{}}, l.Fences[0]
}

func TestOnlyTheFencedNodeEndsItsFence(t *testing.T) {
	v, f := fenced(t)
	if v.FenceOn(grant(t, v.Ledger, "worker/0")) != f.Since || v.FenceOn(grant(t, v.Ledger, "worker/1")) != (Version{}) {
		t.Fatal("the fence covers the wrong node")
	}
	v.Records["worker/0"] = Record{Ceph: &CephBag{Dropped: Version{Epoch: 1, Revision: f.Since.Revision - 1}}}
	v.Records["worker/1"] = Record{Ceph: &CephBag{Address: f.Addresses[0], Dropped: f.Since}}
	if v.Spent(f) {
		t.Error("an earlier drop, or another node's, ends the fence")
	}
	_, err := v.Apply(Proposal{Clear: "worker/0"})
	wantFault(t, err, "was not removed")
	if v.Records["worker/0"].Ceph.Dropped = f.Since; !v.Spent(f) {
		t.Error("the node's own drop does not end the fence")
	}
}

func TestTheFenceOfARemovedUnitPassesToItsAddress(t *testing.T) {
	v, f := fenced(t)
	l, err := v.Revoke("worker/0")
	check(t, err)
	if cleared := apply(t, l, Proposal{Clear: "worker/0"}); !v.Spent(cleared.Fences[0]) || l.Fences[0].Cleared {
		t.Error("clearing does not end the fence, or changes the old ledger")
	}
	heir := enrol("worker/2")
	heir.Address = f.Addresses[0]
	v.Ledger = apply(t, l, reserve("worker", 1), admit(heir))
	if v.FenceOn(grant(t, v.Ledger, heir.Unit)) != f.Since || v.Spent(f) {
		t.Error("a new node at the address is not fenced")
	}
	if v.Records[heir.Unit] = (Record{Ceph: &CephBag{Dropped: f.Since}}); !v.Spent(f) {
		t.Error("its drop does not end the fence")
	}
}

func TestALedgerNeverHoldsASecretsValue(t *testing.T) {
	const key = "AQBvaBFZAAAAABAA9VHgwCg3rWn8fMaX8KL01A=="
	p := configure("master", catalog.Master, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: key})
	_, err := sample(t).Apply(p)
	wantFault(t, err, "holds the value of a secret option")

	secrets := spec.Secrets{}
	p.Configure.Application = p.Configure.Seal(secrets)
	if l := apply(t, sample(t), p); secrets[l.Spec.Ceph().Key] != key || len(l.SecretRefs()) != 1 || !l.UsesCeph() {
		t.Errorf("the spec is %+v", l.Spec)
	}
}

func TestCephDevIsOneUnitThatStaysWhileItIsUsed(t *testing.T) {
	relate := Proposal{Relate: &spec.Relation{Endpoint: catalog.CephClient, Provider: "ceph", Requirer: "master"}}
	l, g := grow(t, apply(t, sample(t), configure("ceph", catalog.Ceph, nil), relate), "ceph")
	_, err := l.Apply(reserve("ceph", 1))
	wantFault(t, err, "runs as one unit")
	_, err = l.Apply(configure("master", catalog.Master, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: string(spec.RefOf("k"))}))
	wantFault(t, err, "a cluster takes one Ceph")
	l, err = l.Connect(&Storage{Provider: g.Unit})
	check(t, err)
	_, err = l.Apply(depart(false, g.Unit))
	wantFault(t, err, "it holds the cluster's volumes")
	apply(t, l, depart(true, g.Unit))
}
