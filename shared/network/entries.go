package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// entryKind is the address family of the kernel table that holds an entry.
type entryKind int

const (
	// A neighbour entry gives the MAC of a peer's VXLAN device.
	neighbour entryKind = unix.AF_INET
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
	if e.kind == neighbour {
		return fmt.Sprintf("neighbour %s at %s", e.address, e.mac)
	}
	return fmt.Sprintf("forwarding entry %s to %s", e.mac, e.address)
}

func observeEntries(device netlink.Link) ([]entry, error) {
	var entries []entry
	for _, kind := range []entryKind{forwarding, neighbour} {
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
