package ranges

import (
	"net/netip"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
)

const (
	codeFewSubnets   health.Code = "node-subnets-low"
	codeFewAddresses health.Code = "service-addresses-low"
)

// runsLow reports whether at most a fifth is left, or only one.
func runsLow(used, size int) bool { return size-used <= max(1, size/5) }

// shortages warns of the node subnets and the Service addresses that run low.
func shortages(l ledger.Ledger, services kube.ServiceAddresses) (warnings health.List) {
	c := l.Spec.Cluster()
	if pods, nodes := c.ScarcestPodRanges(), len(l.Nodes()); runsLow(nodes, c.MaxNodes()) {
		warnings = append(warnings, health.Warning(codeFewSubnets, "%d of the %d node subnets in %s %s are taken", nodes, c.MaxNodes(), catalog.OptPodCIDR, pods).
			WithFix("%s", ledger.AddRangeAdvice(l, catalog.OptPodCIDR, pods)))
	}
	// The spec's ranges count before the API has them, so that the warning ends with the change.
	all := slices.Concat(c.ServiceRanges, services.Ranges)
	for _, family := range []catalog.Ranges{all.IPv4(), all.IPv6()} {
		family, used, size := outermost(family), 0, 0
		for _, r := range family {
			size += addressesIn(r)
		}
		for _, addr := range services.Used {
			if slices.ContainsFunc(family, func(r netip.Prefix) bool { return r.Contains(addr) }) {
				used++
			}
		}
		if size > 0 && runsLow(used, size) {
			return append(warnings, health.Warning(codeFewAddresses, "%d of the %d Service addresses in %s are taken", used, size, family).
				WithFix("%s", ledger.AddRangeAdvice(l, catalog.OptServiceCIDR, family)))
		}
	}
	return warnings
}

// outermost leaves out each range that another one holds. An administrator's own ServiceCIDRs may overlap Coven's.
func outermost(ranges catalog.Ranges) (outer catalog.Ranges) {
	for _, r := range slices.SortedStableFunc(slices.Values(ranges), func(a, b netip.Prefix) int { return a.Bits() - b.Bits() }) {
		if _, held := outer.Overlapping(r); !held {
			outer = append(outer, r)
		}
	}
	slices.SortFunc(outer, netip.Prefix.Compare)
	return outer
}

// addressesIn counts what Kubernetes gives out of a range: all but the first address, and in IPv4 the last.
// A range larger than any cluster could fill counts as 2^24 addresses.
func addressesIn(r netip.Prefix) int {
	n := 1<<min(r.Addr().BitLen()-r.Bits(), 24) - 1
	if r.Addr().Is4() {
		n--
	}
	return max(n, 0)
}
