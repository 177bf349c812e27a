package relation

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"testing"

	"pgregory.net/rapid"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/test/sample"
)

func TestAUnitKeySpeaksOnlyForItsUnit(t *testing.T) {
	const rogue ledger.Unit = "worker/1"
	old := sample.Ledger(t)
	l := sample.Revoke(t, old, "e2e/0")
	victim := sample.Grant(t, l, "worker/0")

	ownKey := recordOf(victim, 9)
	ownKey.Key = sample.Public(rogue)
	ahead := ownKey
	ahead.Granted = ledger.Version{Epoch: 9}
	elsewhere, err := recordOf(victim, 9).Sign(sample.Public("other model"), sample.Private(victim.Unit))
	sample.Check(t, err)
	promoted := sample.Apply(t, l, sample.Reserve("worker", 1))
	promoted.Grants[len(promoted.Grants)-1].Role = catalog.Master
	selfSigned, err := promoted.Sign(sample.Private(rogue))
	sample.Check(t, err)
	body, err := json.Marshal(promoted)
	sample.Check(t, err)
	forThisModel, asRecord := sample.SignBody("ledger", string(rogue), body), sample.SignBody("record", "model", body)
	records := func(s ...ledger.Signed) Batch { return Batch{Records: s} }

	for name, c := range map[string]struct {
		batch Batch
		want  error
	}{
		"record with the victim's key": {records(signAs(t, recordOf(victim, 9), rogue)), ledger.ErrSignature},
		"record with its own key":      {records(signAs(t, ownKey, rogue)), ErrNoGrant},
		"record from a future grant":   {records(signAs(t, ahead, rogue)), ErrNoGrant},
		"record of another model":      {records(elsewhere), ledger.ErrSignature},
		"record of a removed unit":     {records(signRecord(t, recordOf(sample.Grant(t, old, "e2e/0"), 9))), ErrNoGrant},
		"older record":                 {records(signRecord(t, recordOf(victim, 1))), nil},
		"empty record":                 {records(ledger.Signed{}), ledger.ErrSignature},
		"older ledger":                 {Batch{Ledger: sample.Sign(t, old)}, nil},
		"ledger of another model":      {Batch{Ledger: selfSigned}, ledger.ErrSignature},
		"ledger signed by a unit":      {Batch{Ledger: forThisModel}, ledger.ErrSignature},
		"ledger signed as a record":    {Batch{Ledger: asRecord}, ledger.ErrSignature},
	} {
		t.Run(name, func(t *testing.T) {
			s := storeOf(t, l)
			sample.Check(t, s.MergeRecord(signRecord(t, recordOf(victim, 2))))
			before := held(s)
			if err := s.Merge(c.batch); !errors.Is(err, c.want) {
				t.Errorf("got %v; want %v", err, c.want)
			}
			wantHeld(t, s, before)
		})
	}
}

func TestANameCannotBeClaimedAheadOfItsGrant(t *testing.T) {
	l := sample.Ledger(t)
	s := storeOf(t, l)
	next, g := sample.Grow(t, l, "master")
	claim := recordOf(g, 9)
	claim.Key = sample.Public("worker/1")
	genuine := signRecord(t, recordOf(g, 1))
	sample.Check(t, s.Merge(Batch{Records: []ledger.Signed{signAs(t, claim, "worker/1"), genuine}}))
	wantHeld(t, s, Batch{Ledger: sample.Sign(t, l)})
	sample.Check(t, s.MergeLedger(sample.Sign(t, next)))
	wantHeld(t, s, Batch{Ledger: sample.Sign(t, next), Records: []ledger.Signed{genuine}})
}

func TestABadRecordDoesNotHoldUpItsBatch(t *testing.T) {
	l := sample.Ledger(t)
	s := storeOf(t, l)
	good := signRecord(t, recordOf(sample.Grant(t, l, "worker/0"), 1))
	if err := s.Merge(Batch{Ledger: ledger.Signed("x"), Records: []ledger.Signed{ledger.Signed("y"), good}}); !errors.Is(err, ledger.ErrSignature) {
		t.Errorf("got %v", err)
	}
	wantHeld(t, s, Batch{Ledger: sample.Sign(t, l), Records: []ledger.Signed{good}})
}

func TestAnyAlteredBitIsRefused(t *testing.T) {
	l := sample.Ledger(t)
	signedLedger, record := sample.Sign(t, l), signRecord(t, recordOf(l.Grants[0], 1))
	rapid.Check(t, func(t *rapid.T) {
		flip := func(s ledger.Signed) ledger.Signed {
			s, bit := bytes.Clone(s), rapid.IntRange(0, 8*len(s)-1).Draw(t, "bit")
			s[bit/8] ^= 1 << (bit % 8)
			return s
		}
		if _, err := ledger.Open(sample.Public("model"), flip(signedLedger)); err == nil {
			t.Error("an altered ledger passed")
		}
		if _, err := OpenRecord(sample.Public("model"), flip(record)); err == nil {
			t.Error("an altered record passed")
		}
	})
}

func TestAViewHoldsNoClaimBeyondTheGrant(t *testing.T) {
	l := sample.Ledger(t)
	other := sample.Grant(t, l, "worker/1")
	for name, c := range map[string]struct {
		unit        ledger.Unit
		edit        func(*CNIBag)
		master, cni bool
	}{
		"master":            {"master/0", func(*CNIBag) {}, true, true},
		"worker":            {"worker/0", func(*CNIBag) {}, false, true},
		"e2e":               {"e2e/0", func(*CNIBag) {}, false, false},
		"another's subnet":  {"worker/0", func(b *CNIBag) { b.Subnet = other.Subnet }, false, false},
		"another's address": {"worker/0", func(b *CNIBag) { b.Address = other.Address }, false, false},
	} {
		g := sample.Grant(t, l, c.unit)
		r := recordOf(g, 1)
		r.Peers, r.Control, r.CNI = &PeersBag{Term: 9}, &ControlBag{CA: "ca"}, &CNIBag{Subnet: g.Subnet, Address: g.Address}
		c.edit(r.CNI)
		s := storeOf(t, l)
		sample.Check(t, s.MergeRecord(signRecord(t, r)))
		got := s.View().Records[c.unit]
		_, leads := s.View().Leader()
		if got.Counter != 1 || (got.Peers != nil) != c.master || (got.Control != nil) != c.master || leads != c.master || (got.CNI != nil) != c.cni {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestNewerFormats(t *testing.T) {
	l := sample.Ledger(t)
	rewrite := func(k string, s ledger.Signed, signer, from, to string) ledger.Signed {
		body := bytes.Replace(s[ed25519.SignatureSize:], []byte(from), []byte(to), 1)
		return sample.SignBody(k, signer, body)
	}
	s, record := storeOf(t, l), signRecord(t, recordOf(sample.Grant(t, l, "worker/0"), 1))
	sample.WantFault(t, s.MergeRecord(rewrite("record", record, "worker/0", ledger.APIVersion, "coven/v2")), "use a newer Coven")
	sample.WantFault(t, s.MergeLedger(rewrite("ledger", s.SignedLedger(), "model", ledger.APIVersion, "coven/v2")), "use a newer Coven")

	extended := rewrite("record", record, "worker/0", "{", `{"added":1,`)
	sample.Check(t, s.MergeRecord(extended))
	wantHeld(t, s, Batch{Ledger: sample.Sign(t, l), Records: []ledger.Signed{extended}})
}
