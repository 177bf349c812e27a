package relation

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"coven/shared/catalog"
)

func TestAUnitKeySpeaksOnlyForItsUnit(t *testing.T) {
	const rogue Unit = "worker/1"
	old := sample(t)
	l := revoke(t, old, "e2e/0")
	victim := grant(t, l, "worker/0")

	ownKey := recordOf(victim, 9)
	ownKey.Key = public(rogue)
	ahead := ownKey
	ahead.Granted = Version{Epoch: 9}
	elsewhere, err := recordOf(victim, 9).Sign(public("other model"), private(victim.Unit))
	check(t, err)
	promoted := apply(t, l, reserve("worker", 1))
	promoted.Grants[len(promoted.Grants)-1].Role = catalog.Master
	selfSigned, err := promoted.Sign(private(rogue))
	check(t, err)
	forThisModel, err := sign(ledgerKind, public("model"), private(rogue), promoted)
	check(t, err)
	asRecord, err := sign(recordKind, public("model"), private("model"), promoted)
	check(t, err)
	records := func(s ...Signed) Batch { return Batch{Records: s} }

	for name, c := range map[string]struct {
		batch Batch
		want  error
	}{
		"record with the victim's key": {records(signAs(t, recordOf(victim, 9), rogue)), ErrSignature},
		"record with its own key":      {records(signAs(t, ownKey, rogue)), ErrNoGrant},
		"record from a future grant":   {records(signAs(t, ahead, rogue)), ErrNoGrant},
		"record of another model":      {records(elsewhere), ErrSignature},
		"record of a removed unit":     {records(signRecord(t, recordOf(grant(t, old, "e2e/0"), 9))), ErrNoGrant},
		"older record":                 {records(signRecord(t, recordOf(victim, 1))), nil},
		"empty record":                 {records(Signed{}), ErrSignature},
		"older ledger":                 {Batch{Ledger: signLedger(t, old)}, nil},
		"ledger of another model":      {Batch{Ledger: selfSigned}, ErrSignature},
		"ledger signed by a unit":      {Batch{Ledger: forThisModel}, ErrSignature},
		"ledger signed as a record":    {Batch{Ledger: asRecord}, ErrSignature},
	} {
		t.Run(name, func(t *testing.T) {
			s := storeOf(t, l)
			check(t, s.MergeRecord(signRecord(t, recordOf(victim, 2))))
			before := held(s)
			if err := s.Merge(c.batch); !errors.Is(err, c.want) {
				t.Errorf("got %v; want %v", err, c.want)
			}
			wantHeld(t, s, before)
		})
	}
}

func TestANameCannotBeClaimedAheadOfItsGrant(t *testing.T) {
	l := sample(t)
	s := storeOf(t, l)
	next, g := grow(t, l, "master")
	claim := recordOf(g, 9)
	claim.Key = public("worker/1")
	genuine := signRecord(t, recordOf(g, 1))
	check(t, s.Merge(Batch{Records: []Signed{signAs(t, claim, "worker/1"), genuine}}))
	wantHeld(t, s, Batch{Ledger: signLedger(t, l)})
	check(t, s.MergeLedger(signLedger(t, next)))
	wantHeld(t, s, Batch{Ledger: signLedger(t, next), Records: []Signed{genuine}})
}

func TestABadRecordDoesNotHoldUpItsBatch(t *testing.T) {
	l := sample(t)
	s := storeOf(t, l)
	good := signRecord(t, recordOf(grant(t, l, "worker/0"), 1))
	if err := s.Merge(Batch{Ledger: Signed("x"), Records: []Signed{Signed("y"), good}}); !errors.Is(err, ErrSignature) {
		t.Errorf("got %v", err)
	}
	wantHeld(t, s, Batch{Ledger: signLedger(t, l), Records: []Signed{good}})
}

func TestAnyAlteredBitIsRefused(t *testing.T) {
	l := sample(t)
	ledger, record := signLedger(t, l), signRecord(t, recordOf(l.Grants[0], 1))
	rapid.Check(t, func(t *rapid.T) {
		flip := func(s Signed) Signed {
			s, bit := bytes.Clone(s), rapid.IntRange(0, 8*len(s)-1).Draw(t, "bit")
			s[bit/8] ^= 1 << (bit % 8)
			return s
		}
		if _, err := OpenLedger(public("model"), flip(ledger)); err == nil {
			t.Error("an altered ledger passed")
		}
		if _, err := OpenRecord(public("model"), flip(record)); err == nil {
			t.Error("an altered record passed")
		}
	})
}

func TestAViewHoldsNoClaimBeyondTheGrant(t *testing.T) {
	l := sample(t)
	other := grant(t, l, "worker/1")
	for name, c := range map[string]struct {
		unit        Unit
		edit        func(*CNIBag)
		master, cni bool
	}{
		"master":            {"master/0", func(*CNIBag) {}, true, true},
		"worker":            {"worker/0", func(*CNIBag) {}, false, true},
		"e2e":               {"e2e/0", func(*CNIBag) {}, false, false},
		"another's subnet":  {"worker/0", func(b *CNIBag) { b.Subnet = other.Subnet }, false, false},
		"another's address": {"worker/0", func(b *CNIBag) { b.Address = other.Address }, false, false},
	} {
		g := grant(t, l, c.unit)
		r := recordOf(g, 1)
		r.Peers, r.Control, r.CNI = &PeersBag{Term: 9}, &ControlBag{CA: "ca"}, &CNIBag{Subnet: g.Subnet, Address: g.Address}
		c.edit(r.CNI)
		s := storeOf(t, l)
		check(t, s.MergeRecord(signRecord(t, r)))
		got := s.View().Records[c.unit]
		_, leads := s.View().Leader()
		if got.Counter != 1 || (got.Peers != nil) != c.master || (got.Control != nil) != c.master || leads != c.master || (got.CNI != nil) != c.cni {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestNewerFormats(t *testing.T) {
	l := sample(t)
	rewrite := func(k kind, s Signed, key ed25519.PrivateKey, from, to string) Signed {
		body := bytes.Replace(s[ed25519.SignatureSize:], []byte(from), []byte(to), 1)
		return slices.Concat(ed25519.Sign(key, k.message(public("model"), body)), body)
	}
	s, record := storeOf(t, l), signRecord(t, recordOf(grant(t, l, "worker/0"), 1))
	wantFault(t, s.MergeRecord(rewrite(recordKind, record, private("worker/0"), APIVersion, "coven/v2")), "use a newer Coven")
	wantFault(t, s.MergeLedger(rewrite(ledgerKind, s.SignedLedger(), private("model"), APIVersion, "coven/v2")), "use a newer Coven")

	extended := rewrite(recordKind, record, private("worker/0"), "{", `{"added":1,`)
	check(t, s.MergeRecord(extended))
	wantHeld(t, s, Batch{Ledger: signLedger(t, l), Records: []Signed{extended}})
}
