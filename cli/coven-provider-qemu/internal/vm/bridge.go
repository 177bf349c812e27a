package vm

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
)

// tapPrefix and a VM's address in hexadecimal name its tap.
const tapPrefix = "cvq"

func findBridge(name string) (netlink.Link, error) {
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("joining bridge %s takes root; run coven as root, or unset COVEN_QEMU_BRIDGE", name)
	}
	link, err := netlink.LinkByName(name)
	if err != nil || link.Type() != "bridge" {
		return nil, fmt.Errorf("this host has no bridge %q; make it, or set COVEN_QEMU_BRIDGE to one that \"ip link show type bridge\" lists", name)
	}
	return link, nil
}

// bridgeNetwork counts as taken the host's addresses, the neighbours that it
// knows, and those of any model's running VMs.
func bridgeNetwork(name string) (network, error) {
	bridge, err := findBridge(name)
	if err != nil {
		return network{}, err
	}
	addrs, addrErr := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(bridge, netlink.FAMILY_V4) })
	neighbours, neighbourErr := whole(func() ([]netlink.Neigh, error) { return netlink.NeighList(bridge.Attrs().Index, netlink.FAMILY_V4) })
	links, linkErr := whole(netlink.LinkList)
	if err := errors.Join(addrErr, neighbourErr, linkErr); err != nil {
		return network{}, fmt.Errorf("cannot inspect bridge %s: %w", name, err)
	}
	if len(addrs) == 0 {
		return network{}, fmt.Errorf("bridge %s has no IPv4 subnet; give it an address with \"ip address add\"", name)
	}
	subnet, err := netip.ParsePrefix(addrs[0].IPNet.String())
	n := network{subnet: subnet.Masked(), mtu: bridge.Attrs().MTU}
	take := func(ip []byte) {
		if addr, ok := netip.AddrFromSlice(ip); ok {
			n.taken = append(n.taken, addr.Unmap())
		}
	}
	for _, addr := range addrs {
		take(addr.IP)
	}
	for _, neighbour := range neighbours {
		if len(neighbour.HardwareAddr) > 0 {
			take(neighbour.IP)
		}
	}
	for _, link := range links {
		if digits, ok := strings.CutPrefix(link.Attrs().Name, tapPrefix); ok {
			ip, _ := hex.DecodeString(digits) // Another's link gives no address.
			take(ip)
		}
	}
	return n, err
}

// whole repeats a netlink listing that the kernel cut short because of a concurrent change.
func whole[T any](list func() ([]T, error)) (items []T, err error) {
	for range 5 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// openTap makes a VM's link on its bridge. The link lasts as long as some
// process holds the file, so it cannot be left behind.
func openTap(m machine) (*os.File, error) {
	bridge, err := findBridge(m.Bridge)
	if err != nil {
		return nil, err
	}
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Queues: 1, NonPersist: true,
		Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR | netlink.TUNTAP_TUN_EXCL,
	}
	tap.Name = tapPrefix + hex.EncodeToString(m.Address.Addr().AsSlice())
	if err := netlink.LinkAdd(tap); err != nil {
		return nil, fmt.Errorf("cannot make link %s: %w; see whether another model's VM has %s", tap.Name, err, m.Address.Addr())
	}
	if err := errors.Join(netlink.LinkSetMTU(tap, m.MTU), netlink.LinkSetMaster(tap, bridge), netlink.LinkSetUp(tap)); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot join bridge %s: %w", m.Bridge, err), tap.Fds[0].Close())
	}
	return tap.Fds[0], nil
}
