package catalog

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Ranges is the value of pod-cidr or service-cidr, in the order that it was written. The first range is IPv4.
type Ranges []netip.Prefix

// IPv4 returns the IPv4 ranges.
func (r Ranges) IPv4() Ranges {
	return slices.DeleteFunc(slices.Clone(r), func(p netip.Prefix) bool { return !p.Addr().Is4() })
}

// IPv6 returns the IPv6 ranges.
func (r Ranges) IPv6() Ranges {
	return slices.DeleteFunc(slices.Clone(r), func(p netip.Prefix) bool { return !p.Addr().Is6() })
}

// First returns the first range, or the zero Prefix if there is none.
func (r Ranges) First() netip.Prefix {
	if len(r) == 0 {
		return netip.Prefix{}
	}
	return r[0]
}

// Primary returns the first range of each family. Kubernetes' flags take no more than those.
func (r Ranges) Primary() Ranges {
	var primary Ranges
	for _, family := range []Ranges{r.IPv4(), r.IPv6()} {
		primary = append(primary, family[:min(1, len(family))]...)
	}
	return primary
}

// Without returns the ranges that are not among the others.
func (r Ranges) Without(others Ranges) Ranges {
	return slices.DeleteFunc(slices.Clone(r), func(p netip.Prefix) bool { return slices.Contains(others, p) })
}

// Extends reports whether the list is old, or old with more ranges at its end.
func (r Ranges) Extends(old Ranges) bool {
	return len(r) >= len(old) && slices.Equal(r[:len(old)], old)
}

// Overlapping returns the first range that shares an address with p.
func (r Ranges) Overlapping(p netip.Prefix) (netip.Prefix, bool) { return find(r, p.Overlaps) }

// String joins the ranges with commas, as the options and Kubernetes' flags do.
func (r Ranges) String() string {
	words := make([]string, len(r))
	for i, p := range r {
		words[i] = p.String()
	}
	return strings.Join(words, ",")
}

// IPv4First returns a list of ranges with the IPv4 ones in front, if it has some and starts with an IPv6 one.
func IPv4First(list string) (reordered string, changed bool) {
	var ranges Ranges
	for _, word := range items(list) {
		p, err := netip.ParsePrefix(word)
		if err != nil {
			return list, false
		}
		ranges = append(ranges, p)
	}
	if len(ranges.IPv4()) == 0 || ranges[0].Addr().Is4() {
		return list, false
	}
	return slices.Concat(ranges.IPv4(), ranges.IPv6()).String(), true
}

// prefixLimits are the shortest and the longest prefix that an option takes.
type prefixLimits struct{ widest, narrowest int }

// ParsePodRanges reads the pod-cidr option.
func ParsePodRanges(s string) (Ranges, error) {
	return parseRanges(s, prefixLimits{8, 24}, prefixLimits{16, 120})
}

// ParseServiceRanges reads the service-cidr option. A range must have room for
// the DNS address, and kubeadm takes none with more than 2^20 addresses.
func ParseServiceRanges(s string) (Ranges, error) {
	return parseRanges(s, prefixLimits{12, 28}, prefixLimits{108, 124})
}

// maxRanges keeps the nodes' routes and rules short.
const maxRanges = 32

// parseRanges returns no range with an error, so that a bad value overlaps nothing.
func parseRanges(s string, ipv4, ipv6 prefixLimits) (Ranges, error) {
	words := items(s)
	if len(words) == 0 {
		words = []string{s}
	} else if len(words) > maxRanges {
		return nil, fmt.Errorf("it lists %d ranges; give at most %d", len(words), maxRanges)
	}
	var ranges Ranges
	for _, word := range words {
		p, err := parseRange(word, ipv4, ipv6)
		if err != nil {
			return nil, err
		}
		if other, found := ranges.Overlapping(p); found {
			return nil, fmt.Errorf("%s overlaps %s, which is in the list too; choose ranges apart", p, other)
		}
		ranges = append(ranges, p)
	}
	switch {
	case len(ranges.IPv4()) == 0:
		return nil, fmt.Errorf("%q is not an IPv4 range, and Coven runs no IPv6-only cluster; put an IPv4 range and a comma before it", words[0])
	case !ranges[0].Addr().Is4():
		return nil, fmt.Errorf("the first range must be IPv4, since nodes reach the API over that; write %s", slices.Concat(ranges.IPv4(), ranges.IPv6()))
	}
	return ranges, nil
}

var (
	// reservedIPv4 holds addresses that are not for a network's hosts: "this
	// network", loopback, link-local, and multicast with all that lies above it.
	reservedIPv4 = Ranges{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("127.0.0.0/8"),
		netip.MustParsePrefix("169.254.0.0/16"),
		netip.MustParsePrefix("224.0.0.0/3"),
	}
	// usableIPv6 holds the global and the unique local addresses.
	usableIPv6 = Ranges{netip.MustParsePrefix("2000::/3"), netip.MustParsePrefix("fc00::/7")}
)

func parseRange(s string, ipv4, ipv6 prefixLimits) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(s)
	family, example, limits, reserved := "IPv4", "10.1.0.0/16", ipv4, slices.ContainsFunc(reservedIPv4, p.Overlaps)
	if strings.Contains(s, ":") && !strings.Contains(s, ".") {
		family, example, limits, reserved = "IPv6", "fd00:10:1::/112", ipv6, !slices.ContainsFunc(usableIPv6, p.Overlaps)
	} else if !p.Addr().Is4() {
		p = netip.Prefix{}
	}
	switch {
	case err != nil || !p.IsValid():
		return p, fmt.Errorf("%q is not an %s range; write one like %s", s, family, example)
	case p != p.Masked():
		return p, fmt.Errorf("%q does not start its range; write %s", s, p.Masked())
	case p.Bits() < limits.widest || p.Bits() > limits.narrowest:
		return p, fmt.Errorf("%q has the wrong size; use a prefix from /%d to /%d", s, limits.widest, limits.narrowest)
	case reserved:
		return p, fmt.Errorf("%q is a reserved range; use a private one like %s", s, example)
	}
	return p, nil
}

// parseNodeMaskSize reads the node-cidr-mask-size option, with or without a slash.
func parseNodeMaskSize(s string) (int, error) {
	bits, err := strconv.Atoi(strings.TrimPrefix(trimmed(s), "/"))
	if err != nil || bits < 16 || bits > 28 {
		return 0, fmt.Errorf("%q is not the prefix length of a node's subnet; write a number from 16 to 28, like 23", s)
	}
	return bits, nil
}

// rangeOptions are the masters' options for the addresses of pods and Services.
var rangeOptions = []Option{
	{
		Name:        OptPodCIDR,
		Description: "Ranges for pods, separated by commas. The first is IPv4; an IPv6 one makes the cluster dual stack. Each node gets one subnet of each family.",
		Default:     "10.1.0.0/16",
		parse:       into(ParsePodRanges, func(s *Settings, v Ranges) { s.PodRanges = v }),
		Fixed:       "the nodes' subnets and the pods' addresses are in it",
		Grows:       true,
	},
	{
		Name:        OptServiceCIDR,
		Description: "Ranges for Services, separated by commas. The first is IPv4, and cluster DNS takes its tenth address. Dual stack needs an IPv6 one too.",
		// Two ranges hold thousands of Services, and leave the API and DNS at the addresses that Charmed Kubernetes gives them.
		Default: "10.152.183.0/24,10.152.192.0/20",
		Before:  new("10.152.183.0/24"),
		parse:   into(ParseServiceRanges, func(s *Settings, v Ranges) { s.ServiceRanges = v }),
		Fixed:   "the Services' addresses are in it",
		Grows:   true,
	},
	{
		Name:        OptNodeMaskSize,
		Description: "Prefix length of each node's IPv4 pod subnet, from 16 to 28. A /24 holds 253 pods, and the kubelets' maxPods must fit.",
		Default:     "24",
		parse:       into(parseNodeMaskSize, func(s *Settings, v int) { s.NodeMaskSize = v }),
		Fixed:       "the nodes' subnets have that size",
	},
}

// Extends reports whether the option is a list of ranges, and value keeps all that old lists, in order.
func (o Option) Extends(value, old string) bool {
	var now, was Settings
	if !o.Grows || o.Read(&now, value) != nil || o.Read(&was, old) != nil {
		return false
	}
	return now.PodRanges.Extends(was.PodRanges) && now.ServiceRanges.Extends(was.ServiceRanges)
}
