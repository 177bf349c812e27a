package ledger_test

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/templates/metallb"
	"coven/test/sample"
)

func TestNoMachineHasAVirtualAddress(t *testing.T) {
	l := sample.Apply(t, sample.Ledger(t), sample.Reserve("worker", 1))
	for _, option := range []string{catalog.OptAPIVIP, metallb.OptAddresses} {
		taken := l.Spec.WithMasterOption(option, sample.Enrol("worker/0").Address.String())
		_, err := ledger.Apply(l, ledger.Proposal{Configure: &ledger.Configuration{App: "master", Application: taken.Master()}})
		sample.WantFault(t, err, "the address of worker/0")

		next := sample.Enrol("worker/2")
		_, err = ledger.Apply(withOptions(t, l, "master", spec.Options{option: next.Address.String()}), sample.Admit(next))
		sample.WantFault(t, err, "set aside by the masters' option "+option)
	}
}
