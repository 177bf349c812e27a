package vm

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

const (
	loopback = "127.0.0.1"

	// The first link is on QEMU's user-mode network, which is one for each VM.
	uplinkMAC        = "52:54:00:00:02:0f"
	uplinkAddress    = "10.0.2.15/24"
	uplinkGateway    = "10.0.2.2"
	uplinkNameServer = "10.0.2.3"

	ethernetMTU = 1500

	// Ports lie below those that the kernel hands out, so that none is given to a
	// passing connection while its VM is off.
	firstPort, portCount = 20000, 10000
)

// privateSubnet serves every model, since the host and other models never see it.
var privateSubnet = netip.MustParsePrefix("10.192.0.0/24")

// network is what a VM's second link is plugged into.
type network struct {
	subnet netip.Prefix
	mtu    int
	taken  []netip.Addr
}

func findNetwork(bridge string) (network, error) {
	if bridge == "" {
		return network{subnet: privateSubnet, mtu: ethernetMTU}, nil
	}
	return bridgeNetwork(bridge)
}

// free returns the highest address that is not taken, since others who share a
// bridge count from the bottom.
func (n network) free() (netip.Prefix, error) {
	var last [4]byte
	first := n.subnet.Addr().As4()
	binary.BigEndian.PutUint32(last[:], binary.BigEndian.Uint32(first[:])|^uint32(0)>>n.subnet.Bits())
	for addr := netip.AddrFrom4(last).Prev(); n.subnet.Addr().Less(addr); addr = addr.Prev() {
		if !slices.Contains(n.taken, addr) {
			return netip.PrefixFrom(addr, n.subnet.Bits()), nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("every address of %s is in use; remove a machine first", n.subnet)
}

// connect gives a new VM an address and a port that the others do not have.
func (m *machine) connect(others []machine) error {
	n, err := findNetwork(m.Bridge)
	if err != nil {
		return err
	}
	for _, other := range others {
		if other.Bridge != m.Bridge {
			return fmt.Errorf("it would not reach machine %s, which is on another network; set COVEN_QEMU_BRIDGE=%s", other.ID, other.Bridge)
		}
		n.taken = append(n.taken, other.Address.Addr())
	}
	if m.Address, err = n.free(); err != nil {
		return err
	}
	m.MTU = n.mtu
	for _, offset := range rand.Perm(portCount) {
		m.SSHPort = uint16(firstPort + offset)
		if !slices.ContainsFunc(others, func(o machine) bool { return o.SSHPort == m.SSHPort }) && checkPort(m.SSHPort) == nil {
			return nil
		}
	}
	return errors.New("no port of " + loopback + " is free for SSH; check that the loopback link is up")
}

func checkPort(port uint16) error {
	listener, err := net.Listen("tcp4", fmt.Sprint(loopback, ":", port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// mac follows the address, so peers' neighbour caches hold when that is reused.
func (m machine) mac() string {
	return append(net.HardwareAddr{0x52, 0x55}, m.Address.Addr().AsSlice()...).String()
}

// group is the multicast group, on loopback, that carries a model's frames.
func (f Fleet) group() netip.AddrPort {
	sum := sha256.Sum256([]byte(f.top()))
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, sum[0], sum[1], sum[2]}), firstPort+binary.BigEndian.Uint16(sum[3:])%portCount)
}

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
