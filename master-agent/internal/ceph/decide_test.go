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
	return relation.View{Ledger: l, Records: map[ledger.Unit]relation.Record{}}, l.Fences[0]
}

func TestOnlyTheFencedNodeEndsItsFence(t *testing.T) {
	v, f := fenced(t)
	if v.FenceOn(sample.Grant(t, v.Ledger, "worker/0")) != f.Since || v.FenceOn(sample.Grant(t, v.Ledger, "worker/1")) != (ledger.Version{}) {
		t.Fatal("the fence covers the wrong node")
	}
	v.Records["worker/0"] = relation.Record{Ceph: &relation.CephBag{Dropped: ledger.Version{Epoch: 1, Revision: f.Since.Revision - 1}}}
	v.Records["worker/1"] = relation.Record{Ceph: &relation.CephBag{Address: f.Addresses[0], Dropped: f.Since}}
	if Unmounted(v, f) {
		t.Error("an earlier drop, or another node's, ends the fence")
	}
	_, err := ledger.Apply(v.Ledger, ledger.Proposal{Clear: "worker/0"})
	sample.WantFault(t, err, "was not removed")
	if v.Records["worker/0"].Ceph.Dropped = f.Since; !Unmounted(v, f) {
		t.Error("the node's own drop does not end the fence")
	}
}

func TestTheFenceOfARemovedUnitPassesToItsAddress(t *testing.T) {
	v, f := fenced(t)
	l, err := ledger.Revoke(v.Ledger, "worker/0")
	sample.Check(t, err)
	if cleared := sample.Apply(t, l, ledger.Proposal{Clear: "worker/0"}); !Unmounted(v, cleared.Fences[0]) || l.Fences[0].Cleared {
		t.Error("clearing does not end the fence, or changes the old ledger")
	}
	heir := sample.Enrol("worker/2")
	heir.Address = f.Addresses[0]
	v.Ledger = sample.Apply(t, l, sample.Reserve("worker", 1), sample.Admit(heir))
	if v.FenceOn(sample.Grant(t, v.Ledger, heir.Unit)) != f.Since || Unmounted(v, f) {
		t.Error("a new node at the address is not fenced")
	}
	if v.Records[heir.Unit] = (relation.Record{Ceph: &relation.CephBag{Dropped: f.Since}}); !Unmounted(v, f) {
		t.Error("its drop does not end the fence")
	}
}

func TestWhatAFenceBlocksAndFrees(t *testing.T) {
	l := sample.Ledger(t)
	worker, other := sample.Grant(t, l, "worker/0"), sample.Grant(t, l, "worker/1")
	since := ledger.Version{Epoch: 1, Revision: 5}
	fence := ledger.Fence{Unit: worker.Unit, Node: worker.Node, Addresses: []netip.Addr{worker.Address}, Since: since}
	shared, later := fence, fence
	shared.Shared = true
	later.Unit, later.Node, later.Since.Revision = "worker/7", "gone", 6
	for name, c := range map[string]struct {
		fences          []ledger.Fence
		dropped, moving bool
		// blocks is how many fences Ceph must enforce, and -1 if it cannot.
		blocks, frees int
		lifts         bool
	}{
		"no fence":                          {},
		"the node is silent":                {fences: []ledger.Fence{fence}, blocks: 1},
		"it has dropped its mounts":         {fences: []ledger.Fence{fence}, dropped: true, blocks: 1, lifts: true, frees: 1},
		"its volumes are still moving":      {fences: []ledger.Fence{fence}, dropped: true, moving: true, blocks: 1},
		"another fence needs the address":   {fences: []ledger.Fence{fence, later}, dropped: true, blocks: 1, lifts: true},
		"a shared address":                  {fences: []ledger.Fence{shared}, blocks: -1},
		"a shared address, and it reported": {fences: []ledger.Fence{shared}, dropped: true, lifts: true, frees: 1},
	} {
		v := relation.View{Ledger: l, Records: map[ledger.Unit]relation.Record{}}
		if v.Fences = c.fences; c.dropped {
			v.Records[worker.Unit] = relation.Record{Ceph: &relation.CephBag{Dropped: since}}
		}
		toBlock, err := ToBlock(v, worker.Node)
		_, free, lifts := NextLift(v, func(string) bool { return c.moving })
		_, needed := NewFence(v, worker)
		if (err != nil) != (c.blocks < 0) || len(toBlock) != max(0, c.blocks) || lifts != c.lifts || len(free) != c.frees {
			t.Errorf("%s: blocks %v (%v), lifts %t, frees %v", name, toBlock, err, lifts, free)
		}
		if fenced := c.fences != nil; needed == fenced || Fenced(v, worker.Node) != fenced || Fenced(v, other.Node) {
			t.Errorf("%s: a fence is needed: %t; the node is fenced: %t", name, needed, Fenced(v, worker.Node))
		}
	}
}

func TestAFenceKnowsOfNodesBehindOneAddress(t *testing.T) {
	nat := relation.Record{Ceph: &relation.CephBag{Address: sample.SpareAddress}}
	v := relation.View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]relation.Record{"worker/0": nat}}
	worker := sample.Grant(t, v.Ledger, "worker/0")
	alone, _ := NewFence(v, worker)
	v.Records["worker/1"] = nat
	if together, _ := NewFence(v, worker); alone.Shared || !together.Shared || len(together.Addresses) != 2 {
		t.Errorf("got %+v, and then %+v", alone, together)
	}
}
