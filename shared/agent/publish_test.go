package agent

import (
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

var ready = relation.Status{State: relation.Active, Message: "Ready"}

func enrolWorker(number int) ledger.Enrolment {
	u := ledger.NewUnit("worker", number)
	return ledger.Enrolment{Unit: u, Key: ledger.KeyOf(keyFor(string(u))), Node: "node" + string(rune('a'+number)), Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + number)})}
}

// settledLoop is worker/0's loop, once it has published that it is ready.
func settledLoop(t *testing.T) *loop {
	t.Helper()
	t.Setenv("NOTIFY_SOCKET", "")
	s := spec.Spec{Payload: "p", Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}}}
	master := enrolWorker(9)
	master.Unit = "master/0"
	first := must(ledger.New("prod", s.Complete(), ledger.KeyOf(keyFor("operator")), []ledger.Enrolment{master, enrolWorker(0)}, 2))
	// The role names the state folder, which this puts in the test's own.
	u := NewUnit(catalog.Role(must(filepath.Rel(host.StateRoot, t.TempDir()))))
	u.Name, u.key, u.Log = "worker/0", keyFor("worker/0"), slog.New(slog.DiscardHandler)
	u.Replica.Store = must(relation.NewStore(ledger.KeyOf(keyFor("model")), must(first.Sign(keyFor("model")))))
	l := must(newLoop(u, Role{}, new(heartbeat)))
	l.endPass(t, ready)
	return l
}

// endPass publishes as a pass does, with a bag that is made anew.
func (l *loop) endPass(t *testing.T, s relation.Status) {
	t.Helper()
	p := l.unit.NewPass()
	p.Record.CNI = &relation.CNIBag{Subnet: p.Self.Subnet, Address: p.Self.Address, MTU: 1450}
	p.Record.Applied.Revision = p.View.Spec.Revision
	if err := l.publisher.publish(p.Record, s); err != nil {
		t.Fatal(err)
	}
}

func (l *loop) counter() uint64 { return l.unit.Replica.Store.Digest().Records[l.unit.Name] }

func TestAPeersChangeIsHeardButNotRepublished(t *testing.T) {
	l := settledLoop(t)
	before, peer := l.counter(), enrolWorker(1)
	commit := func(next ledger.Ledger, err error) error {
		return errors.Join(err, l.unit.Replica.Store.MergeLedger(must(next.Sign(keyFor("model")))))
	}
	say := func(counter uint64, state relation.State) error {
		g, _ := l.unit.Replica.Ledger().Grant(peer.Unit)
		r := relation.Record{
			Unit: g.Unit, Key: g.Key, Granted: g.Since, Counter: counter, Status: relation.Status{State: state, Since: time.Now()},
			CNI: &relation.CNIBag{Subnet: g.Subnet, Address: g.Address, MTU: 1450},
		}
		return l.unit.Replica.Store.MergeRecord(must(r.Sign(l.unit.Replica.Store.Model(), keyFor(string(g.Unit)))))
	}
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"is admitted", func() error {
			return commit(ledger.Apply(l.unit.Replica.Ledger(), ledger.Proposal{Reserve: &ledger.Reservation{App: "worker", Units: 1}, Admit: []ledger.Enrolment{peer}}))
		}},
		{"comes up", func() error { return say(1, relation.Active) }},
		{"fails", func() error { return say(2, relation.Error) }},
		{"is removed", func() error { return commit(ledger.Revoke(l.unit.Replica.Ledger(), peer.Unit)) }},
	} {
		if err := step.do(); err != nil {
			t.Fatal(err)
		}
		select {
		case <-l.gossiped:
		default:
			t.Errorf("the peer %s, and the unit does not hear of it", step.name)
		}
		if l.endPass(t, ready); l.counter() != before {
			t.Fatalf("the peer %s, and the unit publishes", step.name)
		}
	}
	l.endPass(t, relation.Status{State: relation.Blocked})
	if l.counter() != before+1 || len(l.gossiped) > 0 {
		t.Errorf("its own change took the counter from %d to %d, and woke it %d times", before, l.counter(), len(l.gossiped))
	}
}

func TestQuickStepsShareARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := settledLoop(t)
		before := l.counter()
		step := func(what string) {
			l.publisher.progress(l.publisher.last(), relation.Status{State: relation.Maintenance, Message: what})
		}
		want := func(records uint64, message string) {
			t.Helper()
			synctest.Wait()
			if got := l.publisher.last().Status.Message; l.counter()-before != records || got != message {
				t.Fatalf("%d records, the last saying %q; want %d and %q", l.counter()-before, got, records, message)
			}
		}
		step("first")
		step("second")
		step("third")
		want(1, "first")
		time.Sleep(progressEvery)
		want(2, "third")

		step("fourth")
		l.publisher.report(l.publisher.last(), ready)
		time.Sleep(2 * progressEvery)
		want(3, ready.Message)
	})
}

func TestAQuietStepsChangeIsNotPublished(t *testing.T) {
	l := settledLoop(t)
	l.steps = []phase.Phase{{Name: "routes", Quiet: true}, {Name: "files"}}
	before, announce := l.counter(), l.announcer(l.unit.NewPass())
	if announce("routes", "add a route"); l.counter() != before {
		t.Errorf("the unit publishes %+v", l.publisher.last().Status)
	}
	if announce("files", "write a file"); l.publisher.last().Status.Message != "write a file" {
		t.Errorf("the unit's record says %+v", l.publisher.last().Status)
	}
}
