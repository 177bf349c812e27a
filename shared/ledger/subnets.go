package ledger

import (
	"fmt"
	"math/big"
	"net/netip"
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// giveSubnets gives a new node's grant a free subnet of each family that the cluster has.
func giveSubnets(l Ledger, g *Grant) (err error) {
	c := l.Spec.Cluster()
	// The proposal may have set the options too, and the spec is checked last.
	if c.PodRanges == nil || c.NodeMaskSize == 0 {
		return fmt.Errorf("%s or %s is not valid", catalog.OptPodCIDR, catalog.OptNodeMaskSize)
	}
	// The search starts after the subnets of removed nodes, so that a subnet
	// rests for as long as it can before another node gets it.
	start, used := len(l.Nodes())+l.Forgotten.Nodes, usedSubnets(l)
	for _, r := range l.Revoked {
		if r.Node != "" {
			start++
		}
	}
	if g.Subnet, err = freeSubnet(l, c.PodRanges.IPv4(), start, used); err == nil && c.DualStack() {
		g.Subnet6, err = freeSubnet(l, c.PodRanges.IPv6(), start, used)
	}
	return err
}

// giveMissingSubnets gives each node an IPv6 subnet, once the cluster has an IPv6 range.
func giveMissingSubnets(l *Ledger) (err error) {
	c := l.Spec.Cluster()
	if !c.DualStack() {
		return nil
	}
	ranges, used, given := c.PodRanges.IPv6(), usedSubnets(*l), 0
	if nodes := len(l.Nodes()); nodes > c.SubnetsIn(ranges) {
		return fmt.Errorf("%s %s has room for %d nodes, and the cluster has %d; give a wider range", catalog.OptPodCIDR, ranges, c.SubnetsIn(ranges), nodes)
	}
	for i := range l.Grants {
		if g := &l.Grants[i]; g.Role.IsNode() && !g.Subnet6.IsValid() {
			if g.Subnet6, err = freeSubnet(*l, ranges, given, used); err != nil {
				return err
			}
			used[g.Subnet6] = true
			given++
		}
	}
	return nil
}

func usedSubnets(l Ledger) map[netip.Prefix]bool {
	used := map[netip.Prefix]bool{}
	for _, g := range l.Grants {
		used[g.Subnet], used[g.Subnet6] = true, true
	}
	return used
}

// freeSubnet searches the ranges of one family, from the subnet with the number start.
func freeSubnet(l Ledger, ranges catalog.Ranges, start int, used map[netip.Prefix]bool) (netip.Prefix, error) {
	c := l.Spec.Cluster()
	count := c.SubnetsIn(ranges)
	for i := range count {
		if subnet := subnetAt(c, ranges, (start+i)%count); !used[subnet] {
			return subnet, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("%s %s has room for %d nodes, and is full; %s", catalog.OptPodCIDR, ranges, count, AddRangeAdvice(l, catalog.OptPodCIDR, ranges))
}

// subnetAt returns the subnet with the number n, counting on from one range to the next.
func subnetAt(c spec.Cluster, ranges catalog.Ranges, n int) netip.Prefix {
	for i, pods := range ranges {
		count := c.SubnetsIn(ranges[i : i+1])
		if n < count {
			return blockAfter(netip.PrefixFrom(pods.Addr(), c.SubnetBits(pods)), n)
		}
		n -= count
	}
	return netip.Prefix{}
}

// blockAfter returns the prefix of the same size that lies n places after p, or the zero Prefix past the last address.
func blockAfter(p netip.Prefix, n int) netip.Prefix {
	bytes := p.Addr().AsSlice()
	sum := new(big.Int).Lsh(big.NewInt(int64(n)), uint(p.Addr().BitLen()-p.Bits()))
	if sum.Add(sum, new(big.Int).SetBytes(bytes)).BitLen() > p.Addr().BitLen() {
		return netip.Prefix{}
	}
	addr, _ := netip.AddrFromSlice(sum.FillBytes(bytes))
	return netip.PrefixFrom(addr, p.Bits())
}

// AddRangeAdvice words the command that appends a range to pod-cidr or service-cidr. full lists
// the ranges, all of one family, that run out. The new range is only a proposal: it is private, and
// apart from the cluster's ranges and its units' addresses.
func AddRangeAdvice(l Ledger, option string, full catalog.Ranges) string {
	c := l.Spec.Cluster()
	list, bits := c.PodRanges, 16
	if option == catalog.OptServiceCIDR {
		list, bits = c.ServiceRanges, 18
	}
	first, private := full.First(), netip.MustParseAddr("10.0.0.0")
	if first.Addr().Is6() {
		bits, private = min(first.Bits(), 112), netip.MustParseAddr("fd00::")
	}
	taken := slices.Concat(c.PodRanges, c.ServiceRanges)
	for _, g := range l.Grants {
		taken = append(taken, netip.PrefixFrom(g.Address, g.Address.BitLen()))
	}
	further := "RANGE"
	if p, found := freeBlock(taken, bits, first.Addr(), private); found {
		further = p.String()
	}
	return "add a range that your network does not use, as in: " + l.Command(fmt.Sprintf("config %s %s=%s,%s", l.Spec.MasterApp(), option, list, further))
}

// freeBlock looks for a private prefix that overlaps nothing taken, a little way on from each of the starts.
func freeBlock(taken catalog.Ranges, bits int, starts ...netip.Addr) (netip.Prefix, bool) {
	for _, start := range starts {
		for n := range 256 {
			p := blockAfter(netip.PrefixFrom(start, bits).Masked(), n)
			if _, overlaps := taken.Overlapping(p); p.Addr().IsPrivate() && !overlaps {
				return p, true
			}
		}
	}
	return netip.Prefix{}, false
}

// checkAddedRanges refuses a new range that holds a unit's own address.
func checkAddedRanges(l Ledger, old spec.Spec) error {
	for _, added := range l.Spec.Cluster().RangesAddedSince(old.Cluster()) {
		for _, g := range l.Grants {
			if added.Contains(g.Address) {
				return fmt.Errorf("cannot add %s: it holds %s, the address of %s; choose a range that no machine uses", added, g.Address, g.Unit)
			}
		}
	}
	return nil
}
