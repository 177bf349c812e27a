package spec

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"coven/shared/catalog"
)

// checkRangeOptions lists the faults that only show when the options for ranges are read together.
func checkRangeOptions(app string, v *catalog.Settings) (faults []*FieldError) {
	fault := func(option, format string, args ...any) {
		faults = append(faults, &FieldError{App: app, Option: option, Err: fmt.Errorf(format, args...)})
	}
	// A list that did not parse is empty, and has its own fault.
	if v.PodRanges == nil || v.ServiceRanges == nil {
		return nil
	}
	for _, services := range v.ServiceRanges {
		if pods, found := v.PodRanges.Overlapping(services); found {
			fault(catalog.OptServiceCIDR, "%s overlaps %s %s; choose ranges apart", services, catalog.OptPodCIDR, pods)
			break
		}
	}
	const lacksIPv6 = "it has no IPv6 range and %s has one; dual stack needs both, so set them together, as in %s=%s,%s"
	switch pods, services := len(v.PodRanges.IPv6()) > 0, len(v.ServiceRanges.IPv6()) > 0; {
	case pods && !services:
		fault(catalog.OptServiceCIDR, lacksIPv6, catalog.OptPodCIDR, catalog.OptServiceCIDR, v.ServiceRanges, "fd00:10:152::/112")
	case services && !pods:
		fault(catalog.OptPodCIDR, lacksIPv6, catalog.OptServiceCIDR, catalog.OptPodCIDR, v.PodRanges, "fd00:10:1::/48")
	}
	for _, pods := range v.PodRanges {
		if bits := (Cluster{NodeMaskSize: v.NodeMaskSize}).SubnetBits(pods); v.NodeMaskSize != 0 && bits < pods.Bits() {
			fault(catalog.OptPodCIDR, "%s is smaller than one node's subnet, which %s %d makes a /%d; widen the range", pods, catalog.OptNodeMaskSize, v.NodeMaskSize, bits)
			break
		}
	}
	return faults
}

// SubnetBits is the prefix length of the nodes' subnets in one pod range. An IPv6 subnet is as
// large as leaves room for 65,536 nodes, but no larger than a /64 and no smaller than the IPv4 one.
func (c Cluster) SubnetBits(pods netip.Prefix) int {
	if pods.Addr().Is4() {
		return c.NodeMaskSize
	}
	return min(max(pods.Bits()+16, 64), 128-32+c.NodeMaskSize)
}

// SubnetsIn counts the nodes' subnets in some pod ranges.
func (c Cluster) SubnetsIn(ranges catalog.Ranges) (n int) {
	for _, pods := range ranges {
		// Only the IPv6 ranges wider than a /44 reach the limit, which is far above MaxUnits.
		if spare := c.SubnetBits(pods) - pods.Bits(); spare >= 0 {
			n += 1 << min(spare, 20)
		}
	}
	return n
}

// ScarcestPodRanges returns the pod ranges of the family that has the fewest subnets.
func (c Cluster) ScarcestPodRanges() catalog.Ranges {
	if c.DualStack() && c.SubnetsIn(c.PodRanges.IPv6()) < c.SubnetsIn(c.PodRanges.IPv4()) {
		return c.PodRanges.IPv6()
	}
	return c.PodRanges.IPv4()
}

// MaxNodes is the number of nodes that can have a subnet of each family.
func (c Cluster) MaxNodes() int { return c.SubnetsIn(c.ScarcestPodRanges()) }

// RangesAddedSince lists the pod and Service ranges that old lacks.
func (c Cluster) RangesAddedSince(old Cluster) catalog.Ranges {
	return slices.Concat(c.PodRanges.Without(old.PodRanges), c.ServiceRanges.Without(old.ServiceRanges))
}

// Network is an address or a route that a machine has apart from Coven.
type Network struct {
	Prefix netip.Prefix `json:"prefix"`
	// OnLink is set when the whole prefix is reached without a gateway.
	OnLink bool `json:"onLink,omitempty"`
	// What describes it, as in "route 10.1.0.0/20 on eth1".
	What string `json:"what"`
}

// CheckRanges refuses a pod or service range that would cut a machine off from
// one of its networks. A wider route through a gateway is no conflict: it is how
// a machine reaches everything else.
func (c Cluster) CheckRanges(networks []Network) error {
	return errors.Join(checkApart(catalog.OptPodCIDR, c.PodRanges, networks), checkApart(catalog.OptServiceCIDR, c.ServiceRanges, networks))
}

func checkApart(option string, ranges catalog.Ranges, networks []Network) error {
	for _, r := range ranges {
		for _, n := range networks {
			if r.Overlaps(n.Prefix) && (n.OnLink || n.Prefix.Bits() >= r.Bits()) {
				return fmt.Errorf("%s %s overlaps the machine's %s; set %[1]s to a range that no machine uses", option, r, n.What)
			}
		}
	}
	return nil
}

// WithRangesOf returns a copy of a that has the lists of ranges of now. Whatever takes
// options back must keep those, since Kubernetes cannot give up a range.
func (a Application) WithRangesOf(now Application) Application {
	a = a.Complete()
	for _, o := range catalog.ForRole(a.Role).Options {
		if o.Grows {
			a.Options[o.Name] = now.value(&o)
		}
	}
	return a
}
