package relation

import (
	"net/netip"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

// fenced is a view in which worker/0 is fenced.
func fenced(t *testing.T) (View, ledger.Fence) {
	t.Helper()
	l := sample.Ledger(t)
	f := ledger.Fence{Unit: "worker/0", Node: "worker-0", Addresses: []netip.Addr{sample.Grant(t, l, "worker/0").Address}}
	l, err := ledger.AddFence(l, f)
	sample.Check(t, err)
	if again, err := ledger.AddFence(l, f); err != nil || again.Version != l.Version {
		t.Fatalf("fencing twice gives %+v, %v", again.Fences, err)
	}
	return View{l, map[ledger.Unit]Record{}}, l.Fences[0]
}

func TestOnlyTheFencedNodeEndsItsFence(t *testing.T) {
	v, f := fenced(t)
	if v.FenceOn(sample.Grant(t, v.Ledger, "worker/0")) != f.Since || v.FenceOn(sample.Grant(t, v.Ledger, "worker/1")) != (ledger.Version{}) {
		t.Fatal("the fence covers the wrong node")
	}
	v.Records["worker/0"] = Record{Ceph: &CephBag{Dropped: ledger.Version{Epoch: 1, Revision: f.Since.Revision - 1}}}
	v.Records["worker/1"] = Record{Ceph: &CephBag{Address: f.Addresses[0], Dropped: f.Since}}
	if v.Spent(f) {
		t.Error("an earlier drop, or another node's, ends the fence")
	}
	_, err := ledger.Apply(v.Ledger, ledger.Proposal{Clear: "worker/0"})
	sample.WantFault(t, err, "was not removed")
	if v.Records["worker/0"].Ceph.Dropped = f.Since; !v.Spent(f) {
		t.Error("the node's own drop does not end the fence")
	}
}

func TestTheFenceOfARemovedUnitPassesToItsAddress(t *testing.T) {
	v, f := fenced(t)
	l, err := ledger.Revoke(v.Ledger, "worker/0")
	sample.Check(t, err)
	if cleared := sample.Apply(t, l, ledger.Proposal{Clear: "worker/0"}); !v.Spent(cleared.Fences[0]) || l.Fences[0].Cleared {
		t.Error("clearing does not end the fence, or changes the old ledger")
	}
	heir := sample.Enrol("worker/2")
	heir.Address = f.Addresses[0]
	v.Ledger = sample.Apply(t, l, sample.Reserve("worker", 1), sample.Admit(heir))
	if v.FenceOn(sample.Grant(t, v.Ledger, heir.Unit)) != f.Since || v.Spent(f) {
		t.Error("a new node at the address is not fenced")
	}
	if v.Records[heir.Unit] = (Record{Ceph: &CephBag{Dropped: f.Since}}); !v.Spent(f) {
		t.Error("its drop does not end the fence")
	}
}

func TestALedgerNeverHoldsASecretsValue(t *testing.T) {
	const key = "AQBvaBFZAAAAABAA9VHgwCg3rWn8fMaX8KL01A=="
	p := sample.Configure("master", catalog.Master, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: key})
	_, err := ledger.Apply(sample.Ledger(t), p)
	sample.WantFault(t, err, "holds the value of a secret option")

	secrets := spec.Secrets{}
	p.Configure.Application = p.Configure.Seal(secrets)
	if l := sample.Apply(t, sample.Ledger(t), p); secrets[l.Spec.Ceph().Key] != key || len(l.SecretRefs()) != 1 || !l.UsesCeph() {
		t.Errorf("the spec is %+v", l.Spec)
	}
}

func TestCephDevIsOneUnitThatStaysWhileItIsUsed(t *testing.T) {
	relate := ledger.Proposal{Relate: &spec.Relation{Endpoint: catalog.CephClient, Provider: "ceph", Requirer: "master"}}
	l, g := sample.Grow(t, sample.Apply(t, sample.Ledger(t), sample.Configure("ceph", catalog.Ceph, nil), relate), "ceph")
	_, err := ledger.Apply(l, sample.Reserve("ceph", 1))
	sample.WantFault(t, err, "runs as one unit")
	_, err = ledger.Apply(l, sample.Configure("master", catalog.Master, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: string(spec.RefOf("k"))}))
	sample.WantFault(t, err, "a cluster takes one Ceph")
	l, err = ledger.SetStorage(l, &ledger.Storage{Provider: g.Unit})
	sample.Check(t, err)
	_, err = ledger.Apply(l, sample.Depart(false, g.Unit))
	sample.WantFault(t, err, "it holds the cluster's volumes")
	sample.Apply(t, l, sample.Depart(true, g.Unit))
}
