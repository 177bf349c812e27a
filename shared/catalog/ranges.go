package catalog

import (
	"net/netip"
	"slices"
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

// String joins the ranges with commas, as the options and Kubernetes' flags do.
func (r Ranges) String() string {
	words := make([]string, len(r))
	for i, p := range r {
		words[i] = p.String()
	}
	return strings.Join(words, ",")
}
