package relation

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/ledger"
	"coven/test/sample"
)

func TestRecordSizeLimit(t *testing.T) {
	l := sample.Ledger(t)
	s, r := storeOf(t, l), recordOf(sample.Grant(t, l, "worker/0"), 1)
	r.Status.Message = "x"
	r.Status.Message += strings.Repeat("x", MaxRecordBytes-len(signRecord(t, r)))
	sample.Check(t, s.MergeRecord(signRecord(t, r)))

	const fault = "a record of 16385 bytes is over the limit of 16384"
	r.Status.Message += "x"
	_, err := r.Sign(s.Model(), sample.Private(r.Unit))
	sample.WantFault(t, err, fault)
	sample.WantFault(t, s.MergeRecord(make(ledger.Signed, MaxRecordBytes+1)), fault)
}

func TestLedgerSizeLimit(t *testing.T) {
	l := sample.Ledger(t)
	fault := fmt.Sprint("over the limit of ", ledger.MaxBytes)
	_, err := ledger.Apply(l, sample.Load("a", strings.Repeat("x", ledger.MaxBytes)))
	sample.WantFault(t, err, "its ledger holds 1400 KiB")
	large := l
	large.Model = strings.Repeat("x", ledger.MaxBytes)
	_, err = large.Sign(sample.Private("model"))
	sample.WantFault(t, err, fault)
	sample.WantFault(t, storeOf(t, l).MergeLedger(make(ledger.Signed, ledger.MaxBytes+1)), fault)
}

func TestRecordsThatWaitForAGrantAreLimited(t *testing.T) {
	l := sample.Ledger(t)
	s := storeOf(t, l)
	early := func(i int, counter uint64) ledger.Signed {
		return signRecord(t, recordOf(ledger.Grant{Enrolment: sample.Enrol(ledger.NewUnit("e2e", 1+i)), Since: ledger.Version{Epoch: 9}}, counter))
	}
	for i := range MaxEarlyRecords {
		sample.Check(t, s.MergeRecord(early(i, 1)))
	}
	sample.Check(t, s.MergeRecord(early(0, 2)))
	next, g := sample.Grow(t, l, "worker")
	record := signRecord(t, recordOf(g, 1))
	sample.WantFault(t, s.MergeRecord(record), "the limit of 256 records")

	// The next exchange brings the refused record again, with its ledger.
	answer := Batch{Ledger: sample.Sign(t, next), Records: []ledger.Signed{record}}
	sample.Check(t, s.Merge(answer))
	wantHeld(t, s, answer)
}
