package relation

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func TestRecordSizeLimit(t *testing.T) {
	l := sample(t)
	s, r := storeOf(t, l), recordOf(grant(t, l, "worker/0"), 1)
	r.Status.Message = "x"
	r.Status.Message += strings.Repeat("x", MaxRecordBytes-len(signRecord(t, r)))
	check(t, s.MergeRecord(signRecord(t, r)))

	const fault = "a record of 16385 bytes is over the limit of 16384"
	r.Status.Message += "x"
	_, err := r.Sign(s.Model(), private(r.Unit))
	wantFault(t, err, fault)
	wantFault(t, s.MergeRecord(make(Signed, MaxRecordBytes+1)), fault)
}

func TestLedgerSizeLimit(t *testing.T) {
	l := sample(t)
	fault := fmt.Sprint("over the limit of ", MaxLedgerBytes)
	_, err := l.Apply(load("a", strings.Repeat("x", MaxLedgerBytes)))
	wantFault(t, err, "its ledger holds 1400 KiB")
	large := l
	large.Model = strings.Repeat("x", MaxLedgerBytes)
	_, err = large.Sign(private("model"))
	wantFault(t, err, fault)
	wantFault(t, storeOf(t, l).MergeLedger(make(Signed, MaxLedgerBytes+1)), fault)
}

func TestAFullModelFitsItsLedgerAndTakesNoMore(t *testing.T) {
	l := apply(t, ledgerOf(t, "11.0.0.0/8", "master/0"), reserve("e2e", 1), reserve("worker", spec.MaxUnits-1))
	// Admitting them one by one takes too long, so the grants are written out.
	for i := range spec.MaxUnits - 1 {
		e := enrol("worker/255")
		e.Unit, e.Machine, e.Node = NewUnit("worker", i), fmt.Sprint(i), fmt.Sprintf("n%062d", i)
		subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{11, byte(100 + i>>8), byte(i), 0}), 24)
		l.Grants = append(l.Grants, Grant{Enrolment: e, Role: catalog.Worker, Subnet: subnet, Since: Version{1, 10000}})
	}
	signLedger(t, l)
	check(t, l.checkRoom(Ledger{}))
	_, err := l.Apply(admit(enrol("e2e/0")))
	wantFault(t, err, "at most 5000 units")
}

func TestRecordsThatWaitForAGrantAreLimited(t *testing.T) {
	l := sample(t)
	s := storeOf(t, l)
	early := func(i int, counter uint64) Signed {
		return signRecord(t, recordOf(Grant{Enrolment: enrol(NewUnit("e2e", 1+i)), Since: Version{Epoch: 9}}, counter))
	}
	for i := range MaxEarlyRecords {
		check(t, s.MergeRecord(early(i, 1)))
	}
	check(t, s.MergeRecord(early(0, 2)))
	next, g := grow(t, l, "worker")
	record := signRecord(t, recordOf(g, 1))
	wantFault(t, s.MergeRecord(record), "the limit of 256 records")

	// The next exchange brings the refused record again, with its ledger.
	answer := Batch{Ledger: signLedger(t, next), Records: []Signed{record}}
	check(t, s.Merge(answer))
	wantHeld(t, s, answer)
}
