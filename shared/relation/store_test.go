package relation

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"coven/shared/ledger"
	"coven/test/sample"
)

// history is a model's life: all that was ever signed, and the state it ends in.
type history struct {
	first    ledger.Ledger
	messages []Batch
	final    Batch
}

func drawHistory(t *rapid.T) history {
	l := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "worker/0")
	h := history{first: l}
	counters, newest := map[ledger.Unit]uint64{}, map[ledger.Unit]ledger.Signed{}
	steps := rapid.SampledFrom([]string{"publish", "publish", "publish", "add", "remove", "restore"})
	for _, step := range rapid.SliceOfN(steps, 4, 20).Draw(t, "steps") {
		g := rapid.SampledFrom(l.Grants).Draw(t, "unit")
		switch {
		case step == "add":
			l, _ = sample.Grow(t, l, "worker")
		case step == "remove" && g.Unit != "master/0":
			l = sample.Revoke(t, l, g.Unit)
		case step == "restore":
			l.Version = ledger.Version{Epoch: l.Version.Epoch + 1, Revision: 1}
		default:
			counters[g.Unit]++
			newest[g.Unit] = signRecord(t, recordOf(g, counters[g.Unit]))
			h.messages = append(h.messages, Batch{Records: []ledger.Signed{newest[g.Unit]}})
			continue
		}
		h.messages = append(h.messages, Batch{Ledger: sample.Sign(t, l)})
	}
	h.final.Ledger = sample.Sign(t, l)
	for _, g := range l.Grants {
		if r, ok := newest[g.Unit]; ok {
			h.final.Records = append(h.final.Records, r)
		}
	}
	return h
}

func wantHeld(t sample.Tester, s *Store, want Batch) {
	t.Helper()
	if got := held(s); !reflect.DeepEqual(got, want) {
		t.Fatalf("the store holds %q; want %q", got, want)
	}
}

func TestAnyOrderOrRepetitionGivesTheSameState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		repeats := rapid.SliceOfN(rapid.SampledFrom(h.messages), 0, 10).Draw(t, "repeats")
		s := storeOf(t, h.first)
		for _, b := range rapid.Permutation(slices.Concat(h.messages, repeats)).Draw(t, "order") {
			// A removed unit's record is refused, which is part of the merge.
			_ = s.Merge(b)
		}
		wantHeld(t, s, h.final)
	})
}

func TestDigestsRepairAnyLoss(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		stores := []*Store{storeOf(t, h.first), storeOf(t, h.first), storeOf(t, h.first)}
		pick := func() *Store { return stores[rapid.IntRange(0, len(stores)-1).Draw(t, "store")] }
		var delayed []func()
		for _, b := range rapid.Permutation(h.messages).Draw(t, "order") {
			_ = pick().Merge(b)
			if from, to := pick(), pick(); rapid.Bool().Draw(t, "exchange") {
				answer := from.Since(to.Digest())
				delayed = append(delayed, func() { _ = to.Merge(answer) })
			}
		}
		// One round spreads the ledger, which frees the records that wait for it,
		// and the next spreads those.
		for range 2 {
			for _, to := range stores {
				for _, from := range stores {
					_ = to.Merge(from.Since(to.Digest()))
				}
			}
		}
		for _, deliver := range delayed {
			deliver()
		}
		for _, s := range stores {
			wantHeld(t, s, h.final)
			if d := stores[0].Digest(); s.Behind(d) || !reflect.DeepEqual(s.Since(d), Batch{}) {
				t.Fatal("stores that agree still have something to exchange")
			}
		}
	})
}

func TestATieEndsTheSameInEitherOrder(t *testing.T) {
	l := sample.Ledger(t)
	var rivals []Batch
	for _, name := range []string{"a", "b"} {
		r := recordOf(sample.Grant(t, l, "worker/0"), 1)
		r.Status.Message = name
		rivals = append(rivals, Batch{Ledger: sample.Sign(t, sample.Apply(t, l, sample.Load(name, name))), Records: []ledger.Signed{signRecord(t, r)}})
	}
	one, other := storeOf(t, l), storeOf(t, l)
	for i := range rivals {
		sample.Check(t, one.Merge(rivals[i]))
		sample.Check(t, other.Merge(rivals[1-i]))
	}
	wantHeld(t, one, held(other))
}

func TestListenersHearOnlyNews(t *testing.T) {
	l := sample.Ledger(t)
	s := storeOf(t, l)
	var heard []string
	// Reading the store shows that listeners run outside its lock.
	s.Listen(func(u Update) { heard = append(heard, fmt.Sprint(u.Unit, u.Digest, s.Behind(u.Digest))) })
	next, g := sample.Grow(t, l, "worker")
	for range 2 {
		sample.Check(t, s.MergeRecord(signRecord(t, recordOf(g, 4))))
		sample.Check(t, s.MergeLedger(sample.Sign(t, next)))
	}
	if want := []string{"{{1 3} map[]} false", "worker/2{{0 0} map[worker/2:4]} false"}; !slices.Equal(heard, want) {
		t.Errorf("got %q", heard)
	}
}

func TestBehind(t *testing.T) {
	l := sample.Revoke(t, sample.Ledger(t), "worker/1")
	s := storeOf(t, l)
	sample.Check(t, s.MergeRecord(signRecord(t, recordOf(sample.Grant(t, l, "worker/0"), 2))))
	for name, c := range map[string]struct {
		digest Digest
		want   bool
	}{
		"nothing":        {Digest{}, false},
		"the same":       {s.Digest(), false},
		"newer revision": {Digest{Ledger: ledger.Version{Epoch: 1, Revision: 3}}, true},
		"newer epoch":    {Digest{Ledger: ledger.Version{Epoch: 2, Revision: 1}}, true},
		"newer record":   {Digest{Records: map[ledger.Unit]uint64{"worker/0": 3}}, true},
		"unknown unit":   {Digest{Records: map[ledger.Unit]uint64{"worker/9": 1}}, true},
		"removed unit":   {Digest{Records: map[ledger.Unit]uint64{"worker/1": 9}}, false},
	} {
		if got := s.Behind(c.digest); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestACopyIsNotOpenedAgain(t *testing.T) {
	l := sample.Ledger(t)
	s, copies := storeOf(t, l), Batch{Ledger: sample.Sign(t, l), Records: []ledger.Signed{signRecord(t, recordOf(sample.Grant(t, l, "worker/0"), 1))}}
	sample.Check(t, s.Merge(copies))
	// Decoding allocates.
	if n := testing.AllocsPerRun(10, func() { sample.Check(t, s.Merge(copies)) }); n > 0 {
		t.Errorf("a copy took %v allocations", n)
	}
}

func TestOnlyAWholeCopyOfWhatIsHeldPassesUnopened(t *testing.T) {
	l := sample.Ledger(t)
	s, g := storeOf(t, l), sample.Grant(t, l, "worker/0")
	record := signRecord(t, recordOf(g, 2))
	sample.Check(t, s.Merge(Batch{Records: []ledger.Signed{signRecord(t, recordOf(g, 1)), record}}))
	sample.WantFault(t, s.MergeRecord(append(slices.Clone(record), ' ')), ledger.ErrSignature.Error())
	sample.WantFault(t, s.MergeLedger(append(sample.Sign(t, l), ' ')), ledger.ErrSignature.Error())
	_, err := NewStore(s.Model(), nil)
	sample.WantFault(t, err, ledger.ErrSignature.Error())

	sample.Check(t, s.MergeLedger(sample.Sign(t, sample.Revoke(t, l, g.Unit))))
	sample.WantFault(t, s.MergeRecord(record), ErrNoGrant.Error())
	if len(s.known) > 0 {
		t.Errorf("%d records stay in memory", len(s.known))
	}
}

func TestAWantIsSuppliedWithWhatItNamesAlone(t *testing.T) {
	l := sample.Ledger(t)
	record := func(u ledger.Unit, counter uint64) ledger.Signed {
		return signRecord(t, recordOf(sample.Grant(t, l, u), counter))
	}
	behind, ahead := storeOf(t, l), storeOf(t, sample.Apply(t, l, sample.Reserve("worker", 1)))
	sample.Check(t, behind.MergeRecord(record("worker/0", 1)))
	sample.Check(t, ahead.Merge(Batch{Records: []ledger.Signed{record("worker/0", 1), record("worker/1", 1), record("master/0", 1)}}))
	got := ahead.Supply(behind.Want(Digest{Records: map[ledger.Unit]uint64{"worker/0": 1, "worker/1": 1, "worker/9": 1}}))
	if want := (Batch{Ledger: ahead.SignedLedger(), Records: []ledger.Signed{record("worker/1", 1)}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
	if got := ahead.Supply(ahead.Want(ahead.Digest())); !reflect.DeepEqual(got, Batch{}) {
		t.Errorf("a store that lacks nothing got %q", got)
	}
}
