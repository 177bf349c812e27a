package ledger

import (
	"fmt"
	"net/netip"

	"coven/shared/spec"
)

// checkVirtualAddresses refuses options that would take a machine's address from it.
func checkVirtualAddresses(l Ledger) error {
	virtual := l.Spec.VirtualAddresses()
	for _, g := range l.Grants {
		if option, found := virtual.OptionWith(g.Address); found {
			return fmt.Errorf("option %s of %s: it has %s, the address of %s; choose addresses that no machine uses", option, l.Spec.MasterApp(), g.Address, g.Unit)
		}
	}
	return nil
}

// SpecIn returns the spec with which the cluster is restored into a provider's own subnets, and a note on each option that changes.
func (l Ledger) SpecIn(subnets []netip.Prefix) (s spec.Spec, notes []string) {
	masters := l.Masters()
	if len(masters) == 0 {
		return l.Spec, nil
	}
	s, changed := l.Spec.MovedTo(subnets, masters[0].Address)
	for _, option := range changed {
		notes = append(notes, fmt.Sprintf("the model has another subnet now, so option %s is %s", option, s.Master().Options[option]))
	}
	return s, notes
}
