package ceph

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/storage"
	"coven/test/sample"
)

// connected is a view in which every node uses the first generation of users in ceph-dev.
func connected(t *testing.T) relation.View {
	v := relation.View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]relation.Record{}}
	v.Spec.Relations = append(v.Spec.Relations, spec.Relation{Endpoint: catalog.CephClient, Provider: "ceph", Requirer: "master"})
	v.Storage = &ledger.Storage{Provider: "ceph/0", Controller: ledger.CephUser{Name: "c"}, Node: ledger.CephUser{Name: "n"}}
	for _, g := range v.Nodes() {
		report(v, g.Unit, relation.CephBag{User: "n"})
	}
	return v
}

func report(v relation.View, unit ledger.Unit, bag relation.CephBag) {
	v.Records[unit] = relation.Record{Unit: unit, Ceph: &bag}
}

func TestARotationTakesItsStepsInOrder(t *testing.T) {
	v := connected(t)
	address := func(unit ledger.Unit) string { return sample.Grant(t, v.Ledger, unit).Address.String() }
	switched := storage.Prepared{Generation: 1, Former: []string{"n"}}
	for _, step := range []struct {
		do             func()
		asks, waitsFor string
		ends           bool
	}{
		{func() {}, "0 false []", "", false},
		{func() { *v.Storage = ledger.RotateStorageKeys(*v.Storage) }, "0 false []", "ceph/0 to replace its administrator's key", false},
		{func() { report(v, "ceph/0", relation.CephBag{AdminGeneration: 1}) }, "1 false []", "the leader to make new users in Ceph", false},
		{func() {
			v.Storage.Generation, v.Storage.Node.Name, v.Storage.Former = 1, "n.1", []string{"c", "n"}
			report(v, "master/0", relation.CephBag{User: "n.1"})
			report(v, "master/1", relation.CephBag{User: "n.1"})
			delete(v.Records, "worker/1")
		}, fmt.Sprintf("1 true [{[%s] [*]} {[%s] [*]}]", address("worker/0"), address("worker/1")), "worker/0, worker/1 to take up the new key to Ceph", false},
		{func() {
			report(v, "worker/0", relation.CephBag{User: "n.1", OtherUsers: []string{"n"}, Address: sample.SpareAddress})
			report(v, "worker/1", relation.CephBag{User: "n.1"})
		}, fmt.Sprintf("1 true [{[%s %s] [n]}]", address("worker/0"), sample.SpareAddress), "the leader to retire the old users in Ceph", true},
		{func() {
			v.Storage.RotateTo = 0
			report(v, "worker/0", relation.CephBag{User: "n.1"})
		}, "1 true []", "", false},
	} {
		step.do()
		p := nextPreparation(v)
		asks, waitsFor, ends := fmt.Sprint(p.Generation, p.Retire, p.Holders), RotationWaitsFor(v), rotationEnds(v, switched)
		if asks != step.asks || waitsFor != step.waitsFor || ends != step.ends {
			t.Errorf("it asks for %s, waits for %q and ends: %t; want %s, %q, %t", asks, waitsFor, ends, step.asks, step.waitsFor, step.ends)
		}
	}
}

func TestARotationOutlastsUsersThatTheLedgerHasForgotten(t *testing.T) {
	v := connected(t)
	v.Storage.Provider, v.Storage.Generation, v.Storage.RotateTo = "", 1, 1
	if rotationEnds(v, storage.Prepared{Generation: 1, Former: []string{"c"}}) || rotationEnds(v, storage.Prepared{Generation: 2}) {
		t.Error("it ends before they are retired")
	}
	if !rotationEnds(v, storage.Prepared{Generation: 1}) {
		t.Error("it does not end though none is left")
	}
}

func TestOnlyNodesAreAwaitedOnceTheOldControllerHasGone(t *testing.T) {
	v := connected(t)
	node, controller := storage.User{Cluster: v.ClusterID().Short(), Node: true}, storage.User{Cluster: v.ClusterID().Short()}
	v.Storage.Provider, v.Storage.Generation, v.Storage.RotateTo, v.Storage.Former = "", 1, 1, []string{controller.Name(), node.Name()}
	delete(v.Records, "worker/1")
	if got := RotationAwaitsOnly(v); got != nil {
		t.Errorf("it awaits only %v, though no user was retired", got)
	}
	v.Storage.Former = []string{node.Name()}
	if got := RotationAwaitsOnly(v); len(got) != 1 || got[0].Unit != "worker/1" {
		t.Errorf("it awaits %v", got)
	}
}

func TestARotationSaysWhatItNeeds(t *testing.T) {
	v := connected(t)
	*v.Storage = ledger.RotateStorageKeys(*v.Storage)
	v.Records["master/1"] = relation.Record{Unit: "master/1", Peers: &relation.PeersBag{Term: 1}, Ceph: &relation.CephBag{RotationNeeds: "a key"}}
	if got := RotationWaitsFor(v); got != "an operator: a key" {
		t.Errorf("it waits for %q", got)
	}
	v.Storage = &ledger.Storage{Controller: ledger.CephUser{Name: "k8s"}, Node: ledger.CephUser{Name: "k8s"}}
	if needs := RotationNeeds(v); ledger.RotateStorageKeys(*v.Storage).Rotating() || !strings.Contains(needs, "did not make Ceph's user client.k8s") {
		t.Errorf("an operator's own user is rotated, or needs %q", needs)
	}
}

func TestLocksAreBrokenOnlyOnTheNodesOwnVolumes(t *testing.T) {
	v, _ := fenced(t)
	asked := []relation.StaleLock{{Handle: "rbd:p/worker-0", Client: "client.1"}, {Handle: "rbd:p/worker-1", Client: "client.2"}}
	for _, unit := range []ledger.Unit{"master/0", "worker/0", "worker/1", "e2e/0"} {
		report(v, unit, relation.CephBag{StaleLocks: asked})
	}
	var evicted []string
	sample.Check(t, staleLocks{
		attached: func(_ context.Context, node string) ([]string, error) { return []string{"rbd:p/" + node}, nil },
		evict: func(_ context.Context, node string, _ []netip.Addr, lock relation.StaleLock) error {
			evicted = append(evicted, node+" "+lock.Client)
			return nil
		},
	}.breakAll(t.Context(), v))
	if got := fmt.Sprint(evicted); got != "[worker-1 client.2]" {
		t.Errorf("it evicts %s", got)
	}
}
