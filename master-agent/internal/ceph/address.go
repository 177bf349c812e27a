package ceph

import (
	"net/netip"
	"slices"

	"coven/shared/ledger"
	"coven/shared/relation"
)

// A node reports the address at which Ceph sees it. That differs from its granted address if Ceph
// is on a network of its own. A node could report any address, and nothing can prove one.

// secondAddress returns the address that a node reports, if that is not its granted one.
func secondAddress(v relation.View, g ledger.Grant) (netip.Addr, bool) {
	if all := v.CephAddresses(g); len(all) > 1 {
		return all[1], true
	}
	return netip.Addr{}, false
}

// hasStorageNetwork reports whether another node bears out that Ceph is reached from second addresses.
// The only node is a master, which can blocklist anyway.
func hasStorageNetwork(v relation.View, g ledger.Grant) bool {
	return len(v.Nodes()) == 1 || slices.ContainsFunc(v.Nodes(), func(other ledger.Grant) bool {
		_, has := secondAddress(v, other)
		return has && other.Unit != g.Unit
	})
}

// claimsMonitor reports whether a node gives a monitor's address as its second one, with nothing to bear that out.
func claimsMonitor(v relation.View, g ledger.Grant) bool {
	second, has := secondAddress(v, g)
	return has && v.Storage != nil && !hasStorageNetwork(v, g) && slices.ContainsFunc(v.Storage.Monitors, func(monitor string) bool {
		withPort, _ := netip.ParseAddrPort(monitor)
		return monitor == second.String() || withPort.Addr() == second
	})
}

// evictableAt lists the addresses at which a lock's owner counts as a client of the node, and so may be blocklisted for it.
func evictableAt(v relation.View, node string) []netip.Addr {
	g, granted := v.NodeNamed(node)
	if !granted {
		// A removed node is known by its fence.
		var fenced []netip.Addr
		for _, f := range v.Fences {
			if f.Node == node && !f.Shared {
				fenced = append(fenced, f.Addresses...)
			}
		}
		return fenced
	}
	second, has := secondAddress(v, g)
	taken := slices.ContainsFunc(v.Grants, func(other ledger.Grant) bool {
		return other.Unit != g.Unit && slices.Contains(v.CephAddresses(other), second)
	})
	if has && !taken && !second.IsUnspecified() && hasStorageNetwork(v, g) {
		return []netip.Addr{g.Address, second}
	}
	return []netip.Addr{g.Address}
}
