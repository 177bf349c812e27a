package gossip

import (
	"strings"
	"testing"

	"coven/shared/ledger"
	"coven/shared/relation"
)

func TestRecordsAndLargeLedgersSpread(t *testing.T) {
	m := newModel(t)
	a, b, c := m.start(master), m.start(worker), m.start(another)
	m.awaitPool(a, b, c)
	want := relation.Batch{
		Ledger:  m.sign(m.padded(ledger.MaxBytes - len(m.sign(m.padded(1))))),
		Records: []ledger.Signed{m.record(worker, 1, "small"), m.record(another, 1, noise(relation.MaxRecordBytes-1024))},
	}
	check(t, a.MergeLedger(want.Ledger))
	check(t, b.MergeRecord(want.Records[0]))
	check(t, c.MergeRecord(want.Records[1]))
	m.awaitHeld(want, a, b, c)
}

func TestDigestsAloneAreEnough(t *testing.T) {
	m := newModel(t)
	m.timing.Gossip = 10 * patience
	a, b := m.start(master), m.start(worker)
	m.awaitPool(a, b)
	want := relation.Batch{Ledger: m.sign(m.padded(1)), Records: []ledger.Signed{m.record(master, 1, noise(2*inlineBytes))}}
	check(t, a.Merge(want))
	// Probes carry broadcasts too.
	a.broadcasts.Reset()
	m.awaitHeld(want, b)
}

func TestPoolsMergeAfterARestart(t *testing.T) {
	m := newModel(t)
	a, b, c := m.start(master), m.start(worker), m.start(another)
	m.awaitPool(a, b, c)
	c.stop()
	m.awaitPool(a, b)

	want := relation.Batch{
		Ledger:  m.sign(m.padded(1)),
		Records: []ledger.Signed{m.record(master, 1, "while it was away"), m.record(another, 1, "on its own")},
	}
	check(t, a.Merge(relation.Batch{Ledger: want.Ledger, Records: want.Records[:1]}))
	cfg := m.config(another)
	check(t, cfg.Store.MergeRecord(want.Records[1]))
	c = m.run(cfg, m.seats[another])
	m.awaitPool(a, b, c)
	m.awaitHeld(want, a, b, c)
}

func TestARemovedUnitLearnsOfIt(t *testing.T) {
	m := newModel(t)
	a := m.start(master)
	without, err := ledger.Revoke(m.ledger, worker)
	check(t, err)
	check(t, a.MergeLedger(m.sign(without)))
	m.awaitHeld(a.held(), m.start(worker))
}

func TestListenNamesAPortInUse(t *testing.T) {
	cfg := newModel(t).config(master)
	if _, err := Listen(cfg); err == nil || !strings.Contains(err.Error(), "cannot gossip on "+cfg.Bind.String()) {
		t.Errorf("got %v", err)
	}
}
