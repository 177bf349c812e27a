package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// links are the machine's interfaces by index.
type links map[int]netlink.Link

func listLinks() (links, error) {
	list, err := dump("links", netlink.LinkList)
	all := make(links, len(list))
	for _, l := range list {
		all[l.Attrs().Index] = l
	}
	return all, err
}

func (all links) name(index int) string {
	if l, ok := all[index]; ok {
		return l.Attrs().Name
	}
	return ""
}

func (all links) vethsOf(bridge netlink.Link) []link {
	var veths []link
	for _, l := range all {
		if a := l.Attrs(); a.MasterIndex == bridge.Attrs().Index && l.Type() == "veth" {
			veths = append(veths, link{a.Name, a.MTU})
		}
	}
	return veths
}

// listAddresses lists the addresses of a link, or of all links if it is nil.
func listAddresses(l netlink.Link, f family) ([]netlink.Addr, error) {
	return dump("addresses", func() ([]netlink.Addr, error) { return netlink.AddrList(l, f.netlink) })
}

// dump retries a netlink listing that a concurrent change has interrupted, as when a pod starts.
func dump[T any](what string, list func() ([]T, error)) ([]T, error) {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		items, err := list()
		if err == nil {
			return items, nil
		}
		if !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == attempts {
			return nil, fmt.Errorf("cannot list the machine's %s: %w", what, err)
		}
	}
}

func withLink(name string, do func(netlink.Link) error) error {
	l, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return do(l)
}

func isLinkGone(err error) bool {
	_, notFound := errors.AsType[netlink.LinkNotFoundError](err)
	return notFound || errors.Is(err, unix.ENODEV)
}

func deleteLink(name string) Change {
	return syscallChange("delete link "+name, func() error {
		if err := withLink(name, netlink.LinkDel); !isLinkGone(err) {
			return err
		}
		return nil
	})
}

// These convert between netip and the net types that netlink takes.

func toAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// toPrefix reads nil as the whole address space, as netlink means it.
func toPrefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(toAddr(n.IP), bits)
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }
