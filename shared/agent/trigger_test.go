package agent

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/ledger"
	"coven/shared/relation"
)

func TestWhatNeedsAPass(t *testing.T) {
	seen := settledLoop(t).unit.Replica.View()
	for _, c := range []struct {
		name       string
		self, peer ledger.Unit
		change     func(*relation.Record)
		news       bool
	}{
		{"a worker's state", "master/0", "worker/0", func(r *relation.Record) { r.Status.State = relation.Error }, false},
		{"a worker's warning", "master/0", "worker/0", func(r *relation.Record) { r.Warnings = []string{"low on disk"} }, false},
		{"a worker's bag", "master/0", "worker/0", func(r *relation.Record) { r.CNI = nil }, true},
		{"what a worker has applied", "master/0", "worker/0", func(r *relation.Record) { r.Applied.Revision++ }, true},
		{"a master's message", "worker/0", "master/0", func(r *relation.Record) { r.Status.Message = "import etcd" }, false},
		{"a master's state", "worker/0", "master/0", func(r *relation.Record) { r.Status.State = relation.Active }, true},
		{"the unit's own bag", "worker/0", "worker/0", func(r *relation.Record) { r.CNI = nil }, false},
	} {
		now, r := seen, seen.Records[c.peer]
		r.Counter++
		c.change(&r)
		now.Records = maps.Clone(seen.Records)
		now.Records[c.peer] = r
		if got := needsPass(c.self, seen, now); got != c.news {
			t.Errorf("%s: news is %t", c.name, got)
		}
	}
}

func TestOnlyARelevantChangeEndsTheSleepEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, peer := settledLoop(t), enrolWorker(1)
		next := must(ledger.Apply(l.unit.Replica.Ledger(), ledger.Proposal{Reserve: &ledger.Reservation{App: "worker", Units: 1}, Admit: []ledger.Enrolment{peer}}))
		if err := l.unit.Replica.Store.MergeLedger(must(next.Sign(keyFor("model")))); err != nil {
			t.Fatal(err)
		}
		g, _ := next.Grant(peer.Unit)
		r := relation.Record{Unit: g.Unit, Key: g.Key, Granted: g.Since, Status: ready}
		for _, c := range []struct {
			name   string
			change func()
			early  bool
		}{
			{"a first record", func() {}, true},
			{"a new state", func() { r.Status.State = relation.Error }, false},
			{"a new bag", func() { r.CNI = &relation.CNIBag{Subnet: g.Subnet, Address: g.Address, MTU: 1450} }, true},
		} {
			l.seen = l.unit.Replica.View()
			r.Counter++
			c.change()
			if err := l.unit.Replica.Store.MergeRecord(must(r.Sign(l.unit.Replica.Store.Model(), keyFor(string(g.Unit))))); err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			if !l.sleep(t.Context(), time.Minute) || (time.Since(began) < time.Minute) != c.early {
				t.Errorf("after %s of a worker, the unit rests for %s", c.name, time.Since(began))
			}
		}
	})
}
