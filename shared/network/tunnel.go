package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coven/shared/catalog"
)

// vxlanOverhead is the outer IPv4, UDP and VXLAN headers and the inner Ethernet header.
const vxlanOverhead = 50

type mac [6]byte

func (m mac) String() string { return net.HardwareAddr(m[:]).String() }

func toMAC(address net.HardwareAddr) (m mac) {
	copy(m[:], address)
	return m
}

// tunnelAddress is the address of a node's VXLAN device: the first of its subnet,
// which host-local gives to no pod.
func tunnelAddress(subnet netip.Prefix) netip.Addr { return subnet.Addr() }

// tunnelMAC follows from the subnet, so nodes need not publish it, and it is the
// same after a reboot.
func tunnelMAC(subnet netip.Prefix) mac {
	a := subnet.Addr().As4()
	return mac{0x02, 0xc0, a[0], a[1], a[2], a[3]}
}

// tunnel holds the settings that the VXLAN device is made with.
type tunnel struct {
	uplink    string
	source    netip.Addr
	mac       mac
	vni, port int
	learning  bool
}

type tunnelState struct {
	tunnel
	mtu       int
	up, loose bool
	// addresses6 leaves out the link-local address, which is the kernel's.
	addresses, addresses6 []netip.Prefix
}

func observeTunnel(l netlink.Link, all links) (*tunnelState, error) {
	device, ok := l.(*netlink.Vxlan)
	if !ok {
		return nil, errNameTaken(l)
	}
	s := &tunnelState{
		tunnel: tunnel{
			uplink:   all.name(device.VtepDevIndex),
			source:   toAddr(device.SrcAddr),
			mac:      toMAC(device.HardwareAddr),
			vni:      device.VxlanId,
			port:     device.Port,
			learning: device.Learning,
		},
		mtu: device.MTU,
		up:  device.Flags&net.FlagUp != 0,
	}
	for _, f := range kernelFamilies() {
		addresses, err := listAddresses(l, f)
		if err != nil {
			return nil, err
		}
		for _, a := range addresses {
			if f == ipv4 {
				s.addresses = append(s.addresses, toPrefix(a.IPNet))
			} else if !a.IP.IsLinkLocalUnicast() {
				s.addresses6 = append(s.addresses6, toPrefix(a.IPNet))
			}
		}
	}
	var err error
	s.loose, err = looseTunnel.isSet()
	return s, err
}

// decideTunnel also returns the state that its changes leave, since a deleted
// device takes its routes, entries and settings with it.
func decideTunnel(c Config, have state) ([]Change, state) {
	var changes []Change
	want := tunnel{uplink: have.uplink.name, source: c.Address, mac: tunnelMAC(c.Subnet), vni: vni, port: catalog.VXLANPort}
	if have.tunnel != nil && (c.Backend != catalog.VXLAN || have.tunnel.tunnel != want) {
		changes = append(changes, deleteLink(tunnelName))
		have.tunnel, have.entries, have.ipv6.set = nil, nil, without(have.ipv6.set, linkSysctls6(tunnelName))
		have.routes = slices.DeleteFunc(slices.Clone(have.routes), func(r route) bool { return r.link == tunnelName })
	}
	if c.Backend != catalog.VXLAN {
		return changes, have
	}
	if have.tunnel == nil {
		changes = append(changes, want.create(c.MTU))
		have.tunnel = &tunnelState{tunnel: want, mtu: c.MTU}
	}
	if !have.tunnel.loose {
		changes = append(changes, looseTunnel.set())
	}
	changes = append(changes, decideAddresses([]netip.Prefix{single(tunnelAddress(c.Subnet))}, have.tunnel.addresses)...)
	if !have.tunnel.up {
		changes = append(changes, syscallChange("bring up "+tunnelName, func() error { return withLink(tunnelName, netlink.LinkSetUp) }))
	}
	return changes, have
}

func (t tunnel) create(mtu int) Change {
	what := fmt.Sprintf("create %s on %s from %s, UDP port %d", tunnelName, t.uplink, t.source, t.port)
	return syscallChange(what, func() error {
		return withLink(t.uplink, func(uplink netlink.Link) error {
			attrs := netlink.NewLinkAttrs()
			attrs.Name, attrs.MTU, attrs.HardwareAddr = tunnelName, mtu, t.mac[:]
			err := netlink.LinkAdd(&netlink.Vxlan{
				LinkAttrs:    attrs,
				VxlanId:      t.vni,
				VtepDevIndex: uplink.Attrs().Index,
				SrcAddr:      t.source.AsSlice(),
				Port:         t.port,
				Learning:     t.learning,
			})
			if err != nil {
				return fmt.Errorf("%w; the kernel needs VXLAN, and no other link may use ID %d on that port", err, t.vni)
			}
			return nil
		})
	})
}

// decideAddresses adds before it removes, since the kernel drops a link's routes with its last address.
func decideAddresses(want, have []netip.Prefix) (changes []Change) {
	for _, a := range without(want, have) {
		changes = append(changes, changeAddress(fmt.Sprintf("add address %s to %s", a, tunnelName), a, netlink.AddrReplace))
	}
	for _, a := range without(have, want) {
		changes = append(changes, changeAddress(fmt.Sprintf("remove address %s from %s", a, tunnelName), a, netlink.AddrDel))
	}
	return changes
}

func changeAddress(what string, address netip.Prefix, do func(netlink.Link, *netlink.Addr) error) Change {
	return syscallChange(what, func() error {
		return withLink(tunnelName, func(l netlink.Link) error { return do(l, &netlink.Addr{IPNet: toIPNet(address)}) })
	})
}

// entryKind is the address family of the kernel table that holds an entry.
type entryKind int

const (
	// A neighbour entry gives the MAC of a peer's VXLAN device.
	neighbour  entryKind = unix.AF_INET
	neighbour6 entryKind = unix.AF_INET6
	// A forwarding entry gives the node that a MAC is at.
	forwarding entryKind = unix.AF_BRIDGE
)

// entry is a neighbour or forwarding entry of the VXLAN device. With both in
// place the overlay needs no broadcast and learns nothing from traffic.
type entry struct {
	kind      entryKind
	mac       mac
	address   netip.Addr
	permanent bool
}

func (e entry) String() string {
	if e.kind != forwarding {
		return fmt.Sprintf("neighbour %s at %s", e.address, e.mac)
	}
	return fmt.Sprintf("forwarding entry %s to %s", e.mac, e.address)
}

func observeEntries(device netlink.Link) ([]entry, error) {
	var entries []entry
	for _, kind := range []entryKind{forwarding, neighbour, neighbour6} {
		list, err := dump("neighbours", func() ([]netlink.Neigh, error) { return netlink.NeighList(device.Attrs().Index, int(kind)) })
		if err != nil {
			return nil, err
		}
		for _, n := range list {
			e := entry{kind: kind, mac: toMAC(n.HardwareAddr), address: toAddr(n.IP), permanent: n.State&netlink.NUD_PERMANENT != 0}
			// Skip the temporary neighbour entries that the kernel makes for its own failed look-ups.
			if e.address.IsValid() && (kind == forwarding || e.permanent) {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

// decideEntries removes before it adds. The kernel deletes by key, so a later removal would delete the replacement too.
func decideEntries(want, have []entry) []Change {
	var changes []Change
	for _, e := range without(have, want) {
		changes = append(changes, syscallChange("remove "+e.String(), func() error {
			if err := e.apply(netlink.NeighDel); !errors.Is(err, unix.ENOENT) {
				return err
			}
			return nil
		}))
	}
	for _, e := range without(want, have) {
		changes = append(changes, syscallChange("add "+e.String(), func() error { return e.apply(netlink.NeighSet) }))
	}
	return changes
}

func (e entry) apply(do func(*netlink.Neigh) error) error {
	return withLink(tunnelName, func(l netlink.Link) error {
		n := &netlink.Neigh{LinkIndex: l.Attrs().Index, Family: int(e.kind), State: netlink.NUD_PERMANENT, IP: e.address.AsSlice(), HardwareAddr: e.mac[:]}
		if e.kind == forwarding {
			n.Flags = netlink.NTF_SELF
		}
		return do(n)
	})
}
