package gossip

import (
	"bytes"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/hashicorp/memberlist"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/fuzzing"
)

// FuzzMessage is a holder of the gossip key, who can repeat what others signed
// and can sign nothing. The pool does not run, so it sends nothing.
func FuzzMessage(f *testing.F) {
	s := spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}}}
	first, err := ledger.New("test", s.Complete(), public("operator"), []ledger.Enrolment{
		{Unit: master, Key: public(master), Node: "a", Address: netip.MustParseAddr("127.0.1.1")},
		{Unit: worker, Key: public(worker), Node: "b", Address: netip.MustParseAddr("127.0.1.2")},
	}, 2)
	fuzzing.Check(f, err)
	second, err := ledger.Revoke(first, worker)
	fuzzing.Check(f, err)
	// genuine is in the order of age.
	var genuine []ledger.Signed
	keep := func(signed ledger.Signed, err error) ledger.Signed {
		fuzzing.Check(f, err)
		genuine = append(genuine, signed)
		return signed
	}
	record := func(u ledger.Unit, counter uint64) ledger.Signed {
		return keep(relation.Record{Unit: u, Key: public(u), Counter: counter}.Sign(public("model"), private(u)))
	}
	stale := record(master, 1)
	start := relation.Batch{Ledger: keep(first.Sign(private("model"))), Records: []ledger.Signed{record(master, 2)}}
	news := relation.Batch{Ledger: keep(second.Sign(private("model"))), Records: []ledger.Signed{stale, record(worker, 1), record(master, 3)}}
	ahead := offer{From: worker, Digest: relation.Digest{Ledger: second.Version, Records: map[ledger.Unit]uint64{worker: 9}}}
	for _, message := range [][]byte{
		append([]byte{recordMessage}, news.Records[1]...), encode(batchMessage, news), encode(batchMessage, relation.Batch{Records: news.Records}),
		encode(noticeMessage, ahead), encode(digestMessage, ahead), encode(digestMessage, offer{From: worker}), {255}, {},
		encode(wantMessage, ahead), encode(wantMessage, offer{From: worker, Digest: relation.Digest{Records: map[ledger.Unit]uint64{master: 0}}}),
		encode(batchMessage, start),
	} {
		f.Add(message, false)
		f.Add(message, true)
	}
	f.Fuzz(func(t *testing.T, message []byte, asState bool) {
		store, err := relation.NewStore(public("model"), start.Ledger)
		check(t, err)
		check(t, store.Merge(start))
		p, err := Listen(Config{
			Unit: master, Bind: netip.MustParseAddrPort("127.0.0.2:0"), Key: make([]byte, KeyBytes), Store: store, Timing: DefaultTiming(),
			Log: slog.New(slog.DiscardHandler), Locate: func(ledger.Grant) netip.AddrPort { return netip.AddrPort{} },
		})
		check(t, err)
		defer func() { check(t, p.list.Shutdown()) }()
		delegate{p}.NotifyJoin(&memberlist.Node{Name: string(worker), Addr: net.IPv4(127, 0, 1, 2), Meta: []byte{takesWants}})
		fuzzing.Bounded(t, len(message), func() {
			d, buffer := delegate{p}, bytes.Clone(message)
			if asState {
				d.MergeRemoteState(buffer, false)
			} else {
				d.NotifyMsg(buffer)
			}
			// memberlist uses its buffer again.
			clear(buffer)
			for len(p.inbox) > 0 {
				p.receive(<-p.inbox)
			}
		})
		now := store.Since(relation.Digest{})
		for _, signed := range append(now.Records, now.Ledger) {
			if !slices.ContainsFunc(genuine[1:], func(g ledger.Signed) bool { return bytes.Equal(g, signed) }) {
				t.Errorf("the store holds %q, which is forged or stale", signed)
			}
		}
		if bytes.Equal(message, encode(batchMessage, news)) && !asState && store.Ledger().Version != second.Version {
			t.Error("a genuine batch is not taken")
		}
		if store.Digest().Records[master] < 2 || len(p.outbox) > 1 {
			t.Errorf("the store has %v, and %d answers wait", store.Digest(), len(p.outbox))
		}
	})
}
