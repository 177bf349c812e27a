package ceph

import (
	"net/netip"
	"testing"

	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

// fenced is a view in which worker/0 is fenced.
func fenced(t *testing.T) (relation.View, ledger.Fence) {
	t.Helper()
	l := sample.Ledger(t)
	f := ledger.Fence{Unit: "worker/0", Node: "worker-0", Addresses: []netip.Addr{sample.Grant(t, l, "worker/0").Address}}
	l, err := ledger.AddFence(l, f)
	sample.Check(t, err)
	if again, err := ledger.AddFence(l, f); err != nil || again.Version != l.Version {
		t.Fatalf("fencing twice gives %+v, %v", again.Fences, err)
	}
	return relation.View{l, map[ledger.Unit]relation.Record{}}, l.Fences[0]
}

func TestOnlyTheFencedNodeEndsItsFence(t *testing.T) {
	v, f := fenced(t)
	if v.FenceOn(sample.Grant(t, v.Ledger, "worker/0")) != f.Since || v.FenceOn(sample.Grant(t, v.Ledger, "worker/1")) != (ledger.Version{}) {
		t.Fatal("the fence covers the wrong node")
	}
	v.Records["worker/0"] = relation.Record{Ceph: &relation.CephBag{Dropped: ledger.Version{Epoch: 1, Revision: f.Since.Revision - 1}}}
	v.Records["worker/1"] = relation.Record{Ceph: &relation.CephBag{Address: f.Addresses[0], Dropped: f.Since}}
	if Spent(v, f) {
		t.Error("an earlier drop, or another node's, ends the fence")
	}
	_, err := ledger.Apply(v.Ledger, ledger.Proposal{Clear: "worker/0"})
	sample.WantFault(t, err, "was not removed")
	if v.Records["worker/0"].Ceph.Dropped = f.Since; !Spent(v, f) {
		t.Error("the node's own drop does not end the fence")
	}
}

func TestTheFenceOfARemovedUnitPassesToItsAddress(t *testing.T) {
	v, f := fenced(t)
	l, err := ledger.Revoke(v.Ledger, "worker/0")
	sample.Check(t, err)
	if cleared := sample.Apply(t, l, ledger.Proposal{Clear: "worker/0"}); !Spent(v, cleared.Fences[0]) || l.Fences[0].Cleared {
		t.Error("clearing does not end the fence, or changes the old ledger")
	}
	heir := sample.Enrol("worker/2")
	heir.Address = f.Addresses[0]
	v.Ledger = sample.Apply(t, l, sample.Reserve("worker", 1), sample.Admit(heir))
	if v.FenceOn(sample.Grant(t, v.Ledger, heir.Unit)) != f.Since || Spent(v, f) {
		t.Error("a new node at the address is not fenced")
	}
	if v.Records[heir.Unit] = (relation.Record{Ceph: &relation.CephBag{Dropped: f.Since}}); !Spent(v, f) {
		t.Error("its drop does not end the fence")
	}
}
