package gossip

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"

	"coven/shared/ledger"
	"coven/shared/relation"
)

func TestListenRefusesToGossipWithoutAFullKey(t *testing.T) {
	m := newModel(t)
	m.seats[master].release()
	for _, size := range []int{0, 16} {
		cfg := m.config(master)
		cfg.Key = cfg.Key[:size]
		p, err := Listen(cfg)
		if err == nil {
			check(t, p.list.Shutdown())
		}
		if err == nil || !strings.Contains(err.Error(), "gossip key") {
			t.Errorf("a key of %d bytes: got %v", size, err)
		}
	}
}

func TestAStrangerLearnsNothingAndChangesNothing(t *testing.T) {
	m := newModel(t)
	a, b := m.start(master), m.start(worker)
	// All else about the stranger is right, so that only the key keeps it out.
	cfg := m.config(another)
	cfg.Key = []byte(noise(KeyBytes))
	stranger := m.run(cfg, m.seats[another])
	check(t, stranger.MergeRecord(m.record(another, 1, "outside")))
	outside := stranger.held()
	inside := relation.Batch{Ledger: m.sign(m.padded(1)), Records: []ledger.Signed{m.record(master, 1, "inside")}}
	check(t, a.Merge(inside))

	for _, pair := range [][2]member{{stranger, a}, {a, stranger}} {
		from, to := pair[0], pair[1]
		from.deliver(outgoing{to.cfg.Unit, encode(batchMessage, from.held())})
		from.deliver(outgoing{to.cfg.Unit, from.digest()})
		if _, err := from.list.Join([]string{to.cfg.Bind.String()}); err == nil {
			t.Errorf("%s joined %s", from.cfg.Unit, to.cfg.Unit)
		}
	}
	m.awaitPool(a, b)
	m.awaitHeld(inside, a, b)
	if !reflect.DeepEqual(stranger.held(), outside) || !slices.Equal(stranger.Reachable(), []ledger.Unit{another}) {
		t.Errorf("the stranger holds %v and sees %v", stranger.Digest(), stranger.Reachable())
	}
}

func TestAMemberCannotForgeOrReplay(t *testing.T) {
	m := newModel(t)
	a, rogue := m.start(master), m.start(another)
	newest := m.padded(1)
	want := relation.Batch{Ledger: m.sign(newest), Records: []ledger.Signed{m.record(worker, 2, "genuine")}}
	check(t, a.Merge(want))

	sign := func(key, model ledger.Key, signer ledger.Unit) []ledger.Signed {
		signed, err := relation.Record{Unit: worker, Key: key, Counter: 9}.Sign(model, private(signer))
		check(t, err)
		return []ledger.Signed{signed}
	}
	newest.Version.Revision++
	signed, err := newest.Sign(private(another))
	check(t, err)
	for i, b := range []relation.Batch{
		{Records: sign(public(worker), public("model"), another)},
		{Records: sign(public(another), public("model"), another)},
		{Records: sign(public(worker), public("other model"), worker)},
		{Records: []ledger.Signed{m.record(worker, 1, "older")}},
		{Ledger: signed},
		{Ledger: m.sign(m.ledger)},
	} {
		// The rogue's own record comes last in the batch, and shows that it was read.
		own := m.record(another, uint64(1+i), "own")
		b.Records = append(b.Records, own)
		want.Records = append(want.Records[:1], own)
		eventually(t, "the batch is read", func() bool {
			rogue.deliver(outgoing{master, encode(batchMessage, b)})
			return a.Digest().Records[another] == uint64(1+i)
		})
		if !reflect.DeepEqual(a.held(), want) {
			t.Fatalf("batch %d changed the store to %q", i, a.held())
		}
	}
}

func TestANameIsAliveOnlyAtItsGrantedAddress(t *testing.T) {
	m := newModel(t)
	d := delegate{&Pool{cfg: m.config(master)}}
	node := func(u ledger.Unit, at netip.AddrPort) *memberlist.Node {
		addr := at.Addr().As16()
		return &memberlist.Node{Name: string(u), Addr: addr[:], Port: at.Port()}
	}
	check(t, d.NotifyAlive(node(worker, m.seats[worker].addr)))
	check(t, d.NotifyAlive(node("worker/9", m.seats[another].addr)))
	if err := d.NotifyAlive(node(worker, m.seats[another].addr)); err == nil {
		t.Error("a clone passed")
	}
}
