package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Addresses6 is the IPv6 addresses of the link that holds a node's IPv4 address.
type Addresses6 struct {
	Link string
	// Held lists all that the link has. Stable lists those that suit a node, the best first.
	Held, Stable []netip.Addr
}

// FindAddresses6 looks at the link that holds an IPv4 address.
func FindAddresses6(address netip.Addr) (Addresses6, error) {
	uplink, err := findUplink(address)
	if err != nil {
		return Addresses6{}, err
	}
	var list []netlink.Addr
	err = withLink(uplink.name, func(l netlink.Link) (err error) {
		list, err = listAddresses(l, ipv6)
		return err
	})
	return rankAddresses6(uplink.name, list), err
}

// Best returns the address that a node should take.
func (a Addresses6) Best() (netip.Addr, error) {
	if len(a.Stable) == 0 {
		return netip.Addr{}, fmt.Errorf("the cluster is dual stack, but link %s has no stable IPv6 address; give it a global or unique local one", a.Link)
	}
	return a.Stable[0], nil
}

// rankAddresses6 prefers an address that was configured to one that can expire, and then one with the link's prefix
// to a lone one, which may be a virtual address that moves between machines.
func rankAddresses6(link string, list []netlink.Addr) Addresses6 {
	const unstable = unix.IFA_F_TEMPORARY | unix.IFA_F_TENTATIVE | unix.IFA_F_DEPRECATED
	rank := func(a netlink.Addr) (n int) {
		if a.Flags&unix.IFA_F_PERMANENT == 0 {
			n += 2
		}
		if toPrefix(a.IPNet).IsSingleIP() {
			n++
		}
		return n
	}
	found := Addresses6{Link: link}
	for _, a := range slices.SortedFunc(slices.Values(list), func(a, b netlink.Addr) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), toAddr(a.IP).Compare(toAddr(b.IP)))
	}) {
		address := toAddr(a.IP)
		if !address.IsGlobalUnicast() || a.Flags&unix.IFA_F_DADFAILED != 0 {
			continue
		}
		if found.Held = append(found.Held, address); a.Flags&unstable == 0 {
			found.Stable = append(found.Stable, address)
		}
	}
	return found
}
