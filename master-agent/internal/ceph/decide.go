package ceph

import (
	"fmt"
	"net/netip"
	"slices"

	"coven/shared/ledger"
	"coven/shared/relation"
)

// NewFence returns the fence that shuts a node out, unless its unit has one already.
func NewFence(v relation.View, g ledger.Grant) (f ledger.Fence, needed bool) {
	f = ledger.Fence{Unit: g.Unit, Node: g.Node, Addresses: v.CephAddresses(g)}
	f.Shared = claimsMonitor(v, g) || slices.ContainsFunc(v.Nodes(), func(other ledger.Grant) bool { return other.Unit != g.Unit && v.Covers(f, other) })
	return f, !slices.ContainsFunc(v.Fences, func(old ledger.Fence) bool { return old.Unit == g.Unit })
}

// ToBlock returns the fences that Ceph must enforce before a node's volumes may move, and an
// error if there is one that it cannot. A node with neither grant nor fence was removed with no volume on it.
func ToBlock(v relation.View, node string) (fences []ledger.Fence, err error) {
	for _, f := range v.Fences {
		switch {
		case f.Node != node || f.Shared && Unmounted(v, f):
		case f.Shared:
			err = fmt.Errorf("cannot fence %s: Ceph sees another node or a monitor at its address, as through NAT; start its machine, or remove the unit and run the unfence action once the machine is off", f.Unit)
		default:
			fences = append(fences, f)
		}
	}
	return fences, err
}

// Fenced reports whether a node may be given no volume.
func Fenced(v relation.View, node string) bool {
	g, granted := v.NodeNamed(node)
	return !granted || g.Removal == ledger.Evicted || v.FenceOn(g) != ledger.Version{}
}

// Unmounted reports whether the machine behind a fence has dropped its mounts. While the fenced
// unit has a grant, only its own report counts. After that, the report must come from a unit
// whose granted address is a fenced one, since a unit could claim any other address.
func Unmounted(v relation.View, f ledger.Fence) bool {
	_, granted := v.Grant(f.Unit)
	return f.Cleared || slices.ContainsFunc(v.Nodes(), func(g ledger.Grant) bool {
		bag := v.Records[g.Unit].Ceph
		successor := !granted && slices.Contains(f.Addresses, g.Address)
		return (g.Unit == f.Unit || successor) && bag != nil && bag.Dropped.Compare(f.Since) >= 0
	})
}

// NextLift picks a fence that can be lifted, with those of its addresses that no other fence needs.
// moving reports whether a node still has volumes that are about to be taken from it, which
// its kubelet would mount again.
func NextLift(v relation.View, moving func(node string) bool) (f ledger.Fence, free []netip.Addr, found bool) {
	for _, f := range v.Fences {
		if Unmounted(v, f) && !moving(f.Node) {
			return f, slices.DeleteFunc(slices.Clone(f.Addresses), func(a netip.Addr) bool {
				return slices.ContainsFunc(v.Fences, func(other ledger.Fence) bool { return other.Since != f.Since && slices.Contains(other.Addresses, a) })
			}), true
		}
	}
	return f, nil, false
}
