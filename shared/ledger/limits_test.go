package ledger_test

import (
	"fmt"
	"net/netip"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func TestAFullModelFitsItsLedgerAndTakesNoMore(t *testing.T) {
	l := sample.Apply(t, sample.LedgerOf(t, "11.0.0.0/8", "master/0"), sample.Reserve("e2e", 1), sample.Reserve("worker", spec.MaxUnits-1))
	// Admitting them one by one takes too long, so the grants are written out.
	for i := range spec.MaxUnits - 1 {
		e := sample.Enrol("worker/255")
		e.Unit, e.Machine, e.Node = ledger.NewUnit("worker", i), fmt.Sprint(i), fmt.Sprintf("n%062d", i)
		subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{11, byte(100 + i>>8), byte(i), 0}), 24)
		l.Grants = append(l.Grants, ledger.Grant{Enrolment: e, Role: catalog.Worker, Subnet: subnet, Since: ledger.Version{Epoch: 1, Revision: 10000}})
	}
	sample.Sign(t, l)
	sample.Check(t, ledger.CheckRoom(l, ledger.Ledger{}))
	_, err := ledger.Apply(l, sample.Admit(sample.Enrol("e2e/0")))
	sample.WantFault(t, err, "at most 5000 units")
}
