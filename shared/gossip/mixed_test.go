package gossip

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"testing"

	"coven/shared/ledger"
	"coven/shared/relation"
)

// newer signs a document again with another start, as a later Coven might write it.
func newer[S ~string](t *testing.T, kind string, signer S, s ledger.Signed, start string) ledger.Signed {
	t.Helper()
	rest, ok := bytes.CutPrefix(s[ed25519.SignatureSize:], []byte(`{"apiVersion":"coven/v1"`))
	if !ok {
		t.Fatalf("the %s does not start with its version", kind)
	}
	body, model := append([]byte(start), rest...), public("model")
	return append(ed25519.Sign(private(signer), slices.Concat([]byte("coven "+kind+"\x00"), model[:], body)), body...)
}

func TestOlderUnitsCarryWhatANewerOneSays(t *testing.T) {
	m := newModel(t)
	a, b := m.start(master), m.start(worker)
	m.awaitPool(a, b)
	const wider, later = `{"apiVersion":"coven/v1","novelty":{"a":[1]}`, `{"apiVersion":"coven/v2"`
	want := relation.Batch{
		Ledger:  newer(t, "ledger", "model", m.sign(m.padded(1)), wider),
		Records: []ledger.Signed{newer(t, "record", master, m.record(master, 1, "wider"), wider)},
	}
	a.deliver(outgoing{worker, []byte{wantMessage + 1, '?'}})
	a.deliver(outgoing{worker, encode(batchMessage, relation.Batch{
		Ledger:  newer(t, "ledger", "model", m.sign(m.padded(2)), later),
		Records: []ledger.Signed{newer(t, "record", master, m.record(master, 2, "later"), later)},
	})})
	eventually(t, "the later ledger is refused", func() bool { return b.Outdated() != nil })
	check(t, a.Merge(want))
	m.awaitHeld(want, b)
	// The third unit can only have it from one that does not know the new fields.
	a.stop()
	m.awaitHeld(want, m.start(another), b)
}
