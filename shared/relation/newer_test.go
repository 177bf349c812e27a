package relation

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"testing"

	"coven/shared/catalog"
	"coven/shared/format"
	"coven/shared/ledger"
	"coven/test/sample"
)

// rewrite is the document as a newer Coven might sign it.
func rewrite(t *testing.T, k string, signer string, s ledger.Signed, from, to string) ledger.Signed {
	t.Helper()
	body := bytes.Replace(s[ed25519.SignatureSize:], []byte(from), []byte(to), 1)
	if bytes.Equal(body, s[ed25519.SignatureSize:]) {
		t.Fatalf("no %s in %s", from, body)
	}
	return sample.SignBody(k, signer, body)
}

// storeAndNext returns a store, and a ledger that follows its own.
func storeAndNext(t *testing.T) (*Store, ledger.Signed) {
	t.Helper()
	first, err := sample.Ledger(t).Sign(sample.Private("model"))
	sample.Check(t, err)
	store, err := NewStore(sample.Public("model"), first)
	sample.Check(t, err)
	sample.Check(t, store.Outdated())
	next, err := sample.Apply(t, sample.Ledger(t), sample.Reserve("worker", 1)).Sign(sample.Private("model"))
	sample.Check(t, err)
	return store, next
}

func TestALedgerWithUnknownPartsIsFollowedButNeverSignedAgain(t *testing.T) {
	for _, c := range []struct{ from, to, named string }{
		{`"model":`, `"quota":7,"model":`, "field quota"},
		{`"machine":`, `"zone":"a","machine":`, "field grants[0].zone"},
		{`"payload":`, `"channel":"edge","payload":`, "field spec.channel"},
		{`"options":{`, `"options":{"novelty":"on",`, "option novelty"},
		{`"nextUnit":`, `"held":{"worker":{"role":"worker","options":{"novelty":"on"}}},"nextUnit":`, "option novelty"},
		{`"role":"e2e"`, `"role":"gateway"`, "role gateway"},
	} {
		store, next := storeAndNext(t)
		newer := rewrite(t, "ledger", "model", next, c.from, c.to)
		sample.Check(t, store.MergeLedger(newer))
		if !bytes.Equal(store.Since(Digest{}).Ledger, newer) {
			t.Errorf("%s: the ledger is not passed on as it came", c.named)
		}
		sample.WantFault(t, store.Outdated(), c.named)
		_, err := sample.Apply(t, store.Ledger(), sample.Reserve("worker", 1)).Sign(sample.Private("model"))
		if sample.WantFault(t, err, c.named); !errors.Is(err, format.ErrNewer) {
			t.Errorf("%s: got %v", c.named, err)
		}
	}
}

func TestALedgerOfAnotherVersionIsRefusedWithoutHarm(t *testing.T) {
	for from, to := range map[string]string{
		`{"apiVersion":"coven/v1",`:        `{"apiVersion":"coven/v2","grants":"another shape",`,
		`"spec":{"apiVersion":"coven/v1",`: `"spec":{"apiVersion":"coven/v2","images":"another shape",`,
	} {
		store, next := storeAndNext(t)
		before := store.SignedLedger()
		// Only the model's key can tell a unit that it is outdated.
		sample.WantFault(t, store.MergeLedger(rewrite(t, "ledger", "worker/0", next, from, to)), ledger.ErrSignature.Error())
		sample.Check(t, store.Outdated())
		sample.WantFault(t, store.MergeLedger(rewrite(t, "ledger", "model", next, from, to)), "use a newer Coven")
		sample.WantFault(t, store.Outdated(), "coven/v2")
		if !bytes.Equal(store.SignedLedger(), before) {
			t.Error("the store's ledger changed")
		}
	}
}

func TestANewerRecordSpoilsNothingElseInItsBatch(t *testing.T) {
	store, _ := storeAndNext(t)
	recordOf := func(u ledger.Unit) ledger.Signed {
		s, err := Record{Unit: u, Key: sample.Public(u), Counter: 1}.Sign(sample.Public("model"), sample.Private(u))
		sample.Check(t, err)
		return s
	}
	later := rewrite(t, "record", "worker/0", recordOf("worker/0"), `"coven/v1"`, `"coven/v2","warnings":7`)
	wider := rewrite(t, "record", "worker/1", recordOf("worker/1"), `"counter"`, `"load":[1,2],"counter"`)
	if err := store.Merge(Batch{Records: []ledger.Signed{recordOf("worker/9"), later, wider}}); !errors.Is(err, format.ErrNewer) {
		t.Errorf("got %v", err)
	}
	if held := store.Since(Digest{}).Records; len(held) != 1 || !bytes.Equal(held[0], wider) {
		t.Errorf("the store holds %q", held)
	}
	sample.Check(t, store.Outdated())
}

// A newer master fills its new option into the spec, and has no cause to roll the add-ons for that.
func TestAnOlderMasterDoesNotWaitForAnOptionThatItLacks(t *testing.T) {
	l := sample.Ledger(t)
	now := ledger.AddonsOf(l.Spec.Complete())
	if now.Master.Options["novelty"] = "on"; !l.Rollout.Addons.Equal(now) {
		t.Error("an unknown option counts as a change")
	}
	if now.Master.Options[catalog.OptProxyArgs] = "v=2"; l.Rollout.Addons.Equal(now) {
		t.Error("a known option does not count as a change")
	}
}
