package relation

import (
	"net/netip"
	"slices"

	"coven/shared/ledger"
)

// CephAddresses lists those that a node may reach Ceph from.
func (v View) CephAddresses(g ledger.Grant) []netip.Addr {
	if bag := v.Records[g.Unit].Ceph; bag != nil && bag.Address.IsValid() && bag.Address != g.Address {
		return []netip.Addr{g.Address, bag.Address}
	}
	return []netip.Addr{g.Address}
}

// Covers reports whether the fence shuts a node out: the one that it was made
// for, or one that has its address since.
func (v View) Covers(f ledger.Fence, g ledger.Grant) bool {
	return g.Role.IsNode() && (f.Unit == g.Unit || !f.Shared && slices.ContainsFunc(v.CephAddresses(g), func(a netip.Addr) bool { return slices.Contains(f.Addresses, a) }))
}

// FenceOn returns the Since of the newest fence that covers a node; zero if none does.
func (v View) FenceOn(g ledger.Grant) (newest ledger.Version) {
	for _, f := range v.Fences {
		if v.Covers(f, g) {
			newest = f.Since
		}
	}
	return newest
}
