package rotation

import (
	"maps"
	"strings"
	"testing"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

func TestNext(t *testing.T) {
	all, etcd := catalog.EveryKey(), catalog.KeyKinds{catalog.EtcdCA}
	off := func(unit ledger.Unit) func(*model) {
		return func(m *model) { m.off = []ledger.Unit{unit}; m.view.Records[unit].Keys.Step-- }
	}
	unhealthy := func(m *model) { m.view.Records["worker/1"].Rollout.Healthy = false }
	stale := func(m *model) {
		*m.view.Records["worker/1"].Keys = relation.KeysBag{Step: m.view.Keys.Now.Step, StalePods: "shop/web"}
	}
	for name, c := range map[string]struct {
		kinds catalog.KeyKinds
		force bool
		stage ledger.Stage
		edit  func(*model)
		move  Move
		waits string
	}{
		"all have followed":           {all, false, ledger.Trusting, func(*model) {}, Advance, ""},
		"a node waits for its turn":   {all, true, ledger.Trusting, func(m *model) { m.view.Records["worker/1"].Rollout.Running.Keys-- }, Wait, "waiting for worker/1; "},
		"a worker is off":             {all, false, ledger.Trusting, off("worker/1"), Wait, "worker/1, which is off or out of reach; start it, or remove it, or go on without it with: coven rotate all --force"},
		"forced past it":              {all, true, ledger.Trusting, off("worker/1"), Advance, ""},
		"it is not concerned":         {etcd, false, ledger.Trusting, off("worker/1"), Advance, ""},
		"never past a master":         {all, true, ledger.Trusting, off("master/1"), Wait, "master/1, which is off or out of reach; start it, or remove it"},
		"a unit was never heard from": {all, false, ledger.Trusting, func(m *model) { delete(m.view.Records, "e2e/0") }, Wait, "e2e/0"},
		"a node is not healthy on it": {all, false, ledger.Trusting, unhealthy, Wait, "worker/1, which is"},
		"forced past that":            {all, true, ledger.Trusting, unhealthy, Advance, ""},
		"a new master does not serve": {etcd, true, ledger.Trusting, func(m *model) { *m.view.Records["master/1"].Rollout = relation.RolloutBag{} }, Wait, "master/1"},
		"an off worker has the turn": {all, true, ledger.Trusting, func(m *model) {
			off("worker/1")(m)
			m.view.Rollout.Put(ledger.Turn{Unit: "worker/1"})
		}, EndTurn, ""},
		"a trial has failed": {all, true, ledger.Trusting, func(m *model) {
			m.view.Records["worker/1"].Rollout.Running.Keys--
			m.view.Rollout.Halt = ledger.Halt{Revision: m.view.Spec.Revision, Unit: "worker/1", Cause: "it broke", Renewal: true}
		}, Wait, "it broke"},
		"a pod has an old token": {all, false, ledger.Reissuing, stale, Wait, "pod shop/web on worker/1"},
		"forced past the pod":    {all, true, ledger.Reissuing, stale, MarkReissued, ""},
		"pods have just got them": {all, true, ledger.Reissuing, func(m *model) {
			m.view.Keys.Rotation.Reissued = m.now.Add(time.Second - RereadTime)
		}, Wait, "read their new tokens"},
		"the overlap lasts": {etcd, false, ledger.Reissuing, func(m *model) { m.view.Keys.Rotation.Overlap = time.Hour }, Wait, "the overlap"},
	} {
		m := newModel(t)
		m.begin(ledger.Rotation{Kinds: c.kinds, Force: c.force})
		m.runTo(c.stage)
		m.follow()
		c.edit(m)
		d := Next(m.view, Observed{Lost: m.lost, HoldsNew: true, Now: m.now})
		got := strings.Replace(d.Waits.Cause+"; "+d.Waits.Fix, " -m "+m.view.Model, "", 1)
		if d.Move != c.move || !strings.Contains(got, c.waits) {
			t.Errorf("%s: got %d, %q; want %d, %q", name, d.Move, got, c.move, c.waits)
		}
	}
}

func TestALeaderThatLacksUnusedKeysMakesThemAgain(t *testing.T) {
	m := newModel(t)
	m.begin(ledger.Rotation{Kinds: catalog.EveryKey()})
	m.round()
	first := m.view.Keys.Rotation.New
	clear(m.vault)
	m.follow()
	if m.round(); m.view.Keys.Rotation.Stage != ledger.Sharing || maps.Equal(first, m.view.Keys.Rotation.New) {
		t.Fatalf("the rotation is %+v", m.view.Keys.Rotation)
	}
	if waits := m.round(); !strings.Contains(waits.Cause, "master/0, master/1") {
		t.Errorf("it does not wait for the masters to fetch those: %+v", waits)
	}
}

func TestRequests(t *testing.T) {
	gossip := ledger.Rotation{Kinds: catalog.KeyKinds{catalog.GossipKey}}
	for want, edit := range map[string]func(*model){
		"the agent of worker/0 cannot follow": func(m *model) { m.view.Records["worker/0"] = relation.Record{Applied: relation.Applied{Revision: 1}} },
		"master/1 would get the new keys":     func(m *model) { m.view.Grants[2].Removal = ledger.Leaving },
		"the masters are rotating etcd-ca":    func(m *model) { m.begin(ledger.Rotation{Kinds: catalog.KeyKinds{catalog.EtcdCA}}) },
	} {
		m := newModel(t)
		edit(m)
		_, _, err := Request(m.view, gossip)
		sample.WantFault(t, err, want)
	}
}

func TestAskingAgainResumes(t *testing.T) {
	m := newModel(t)
	m.begin(ledger.Rotation{Kinds: catalog.EveryKey(), Overlap: time.Hour})
	m.runTo(ledger.Switching)
	m.view.Rollout.Halt = ledger.Halt{Revision: m.view.Spec.Revision, Cause: "it broke", Renewal: true}
	m.begin(ledger.Rotation{Kinds: catalog.EveryKey(), Force: true})
	r := m.view.Keys.Rotation
	if _, halted := m.view.Halted(); halted || r.Stage != ledger.Switching || !r.Force || r.Overlap != 0 {
		t.Errorf("halted: %t, with %+v", halted, r)
	}
}

func TestResumingLeavesARevisionHalted(t *testing.T) {
	m := newModel(t)
	m.begin(ledger.Rotation{Kinds: catalog.EveryKey()})
	revision := ledger.Halt{Revision: m.view.Spec.Revision, Cause: "a bad flag"}
	m.view.Rollout.Stop(revision)
	m.view.Rollout.Stop(ledger.Halt{Revision: revision.Revision, Cause: "a bad key", Renewal: true})
	m.begin(ledger.Rotation{Kinds: catalog.EveryKey()})
	if got, _ := m.view.Halted(); got != revision {
		t.Errorf("the halt is %+v", got)
	}
}
