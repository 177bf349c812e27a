package vm

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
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
