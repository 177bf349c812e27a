package network

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"coven/shared/host"
)

// family is IPv4 or IPv6, with the name or number that each of the kernel's interfaces has for it.
type family struct {
	// nft names both the family of a table and the header in a rule.
	nft     knftables.Family
	tables  nftables.TableFamily
	netlink int
}

var (
	ipv4 = family{knftables.IPv4Family, nftables.TableFamilyIPv4, unix.AF_INET}
	ipv6 = family{knftables.IPv6Family, nftables.TableFamilyIPv6, unix.AF_INET6}
)

func familyOf(address netip.Addr) family {
	if address.Is6() {
		return ipv6
	}
	return ipv4
}

// kernelFamilies lists the families that the machine's kernel has.
func kernelFamilies() []family {
	if host.HasIPv6() {
		return []family{ipv4, ipv6}
	}
	return []family{ipv4}
}

// only returns the addresses that are of the family.
func (f family) only(addresses []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return familyOf(a) != f })
}

// table names one of the family's tables in a message. Like nft, it leaves out the family of an IPv4 table.
func (f family) table(name string) string {
	if f == ipv4 {
		return name
	}
	return string(f.nft) + " " + name
}

// lastAddress is the highest address of a network.
func lastAddress(network netip.Prefix) netip.Addr {
	bytes := network.Addr().AsSlice()
	for bit := network.Bits(); bit < network.Addr().BitLen(); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}

// UnusedAddress is an address of a node's IPv4 subnet that no pod or link ever has: its broadcast address.
func UnusedAddress(subnet netip.Prefix) netip.Addr { return lastAddress(subnet) }
