package metallb

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Range is the addresses from First to Last, which are of one family.
type Range struct{ First, Last netip.Addr }

// RangeOf returns all the addresses of a prefix.
func RangeOf(p netip.Prefix) Range {
	last := p.Addr().AsSlice()
	for bit := p.Bits(); bit < len(last)*8; bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return Range{p.Masked().Addr(), end}
}

// Overlaps reports whether two ranges share an address.
func (r Range) Overlaps(other Range) bool {
	return !r.Last.Less(other.First) && !other.Last.Less(r.First)
}

// String writes the range as MetalLB reads it.
func (r Range) String() string { return r.First.String() + "-" + r.Last.String() }

// Pool is the value of the option for the Services' addresses.
type Pool []Range

// Contains reports whether the pool has an address.
func (p Pool) Contains(address netip.Addr) bool { return p.Overlaps(Range{address, address}) }

// Overlaps reports whether the pool has any address of a range.
func (p Pool) Overlaps(r Range) bool { return slices.ContainsFunc(p, r.Overlaps) }

func (p Pool) words() (words []string) {
	for _, r := range p {
		words = append(words, r.String())
	}
	return words
}

// String is the reverse of ParsePool.
func (p Pool) String() string { return strings.Join(p.words(), ",") }

var (
	spacedDash = regexp.MustCompile(`\s*-\s*`)
	// usable holds the addresses that a machine may have. Left out are loopback, link-local, multicast and reserved ones.
	usable = Pool{
		{netip.MustParseAddr("1.0.0.0"), netip.MustParseAddr("126.255.255.255")},
		{netip.MustParseAddr("128.0.0.0"), netip.MustParseAddr("169.253.255.255")},
		{netip.MustParseAddr("169.255.0.0"), netip.MustParseAddr("223.255.255.255")},
		RangeOf(netip.MustParsePrefix("2000::/3")), RangeOf(netip.MustParsePrefix("fc00::/7")),
	}
)

// ParsePool reads ranges, CIDRs and single addresses that are separated by commas or spaces. With an error the pool is empty.
func ParsePool(s string) (pool Pool, err error) {
	s = strings.NewReplacer(",", " ", "\ufeff", "").Replace(spacedDash.ReplaceAllString(s, "-"))
	for _, word := range strings.Fields(s) {
		r, err := parseRange(word)
		switch {
		case err != nil:
			return nil, err
		case !slices.ContainsFunc(usable, func(u Range) bool { return Pool{u}.Contains(r.First) && Pool{u}.Contains(r.Last) }):
			return nil, fmt.Errorf("%q has reserved addresses; use free ones of the nodes' network", word)
		case pool.Overlaps(r):
			return nil, fmt.Errorf("%q overlaps an earlier entry; list each address once", word)
		}
		pool = append(pool, r)
	}
	return pool, nil
}

func parseRange(word string) (Range, error) {
	if p, err := netip.ParsePrefix(word); err == nil {
		if p != p.Masked() {
			return Range{}, fmt.Errorf("%q does not start its range; write %s, or FIRST-LAST", word, p.Masked())
		}
		return RangeOf(p), nil
	}
	from, to, isRange := strings.Cut(word, "-")
	if !isRange {
		to = from
	}
	first, _ := netip.ParseAddr(from)
	last, _ := netip.ParseAddr(to)
	switch {
	case !first.IsValid() || !last.IsValid() || first.Zone()+last.Zone() != "":
		return Range{}, fmt.Errorf("%q is not a range of addresses; write one like 192.168.1.240-192.168.1.250 or 192.168.1.240/28", word)
	case first.Is4() != last.Is4():
		return Range{}, fmt.Errorf("%q mixes IPv4 and IPv6; give each family a range of its own", word)
	case last.Less(first):
		return Range{}, fmt.Errorf("%q runs backwards; write %s", word, Range{last, first})
	}
	return Range{first, last}, nil
}
