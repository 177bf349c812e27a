package vip

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// link is the interface that has a master's own address.
type link struct {
	netlink.Link
	// subnets are the networks that it reaches by ARP.
	subnets []netip.Prefix
}

func findLink(own netip.Addr) (l link, err error) {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return l, fmt.Errorf("cannot list the machine's addresses: %w", err)
	}
	at := slices.IndexFunc(addresses, func(a netlink.Addr) bool { return prefixOf(a).Addr() == own })
	if at < 0 {
		return l, fmt.Errorf("no link has this master's address %s", own)
	}
	if l.Link, err = netlink.LinkByIndex(addresses[at].LinkIndex); err != nil {
		return l, fmt.Errorf("cannot read the link that has %s: %w", own, err)
	}
	if attrs := l.Attrs(); attrs.RawFlags&unix.IFF_NOARP != 0 || len(attrs.HardwareAddr) != macBytes {
		return l, nil
	}
	for _, a := range addresses {
		if p := prefixOf(a); a.LinkIndex == l.Attrs().Index && !p.IsSingleIP() {
			l.subnets = append(l.subnets, p.Masked())
		}
	}
	return l, nil
}

func prefixOf(a netlink.Addr) netip.Prefix {
	address, _ := netip.AddrFromSlice(a.IP)
	bits, _ := a.Mask.Size()
	return netip.PrefixFrom(address.Unmap(), bits)
}

// alone is the address as a /32. It then brings no route, comes after the machine's own address in every
// list, and is never chosen as the source of a connection to another machine.
func alone(address netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice()), Broadcast: net.IPv4zero}
}

// hold gives the link the address until the lifetime is over.
func (l link) hold(address netip.Addr, lifetime time.Duration) error {
	a := alone(address)
	a.ValidLft = int(lifetime.Seconds())
	a.PreferedLft = a.ValidLft
	if err := netlink.AddrReplace(l.Link, a); err != nil {
		return fmt.Errorf("cannot add %s to %s: %w", address, l.Attrs().Name, err)
	}
	return nil
}

func (l link) drop(address netip.Addr) error {
	if err := netlink.AddrDel(l.Link, alone(address)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("cannot remove %s from %s: %w", address, l.Attrs().Name, err)
	}
	return nil
}

const (
	macBytes = 6
	// arpBytes is the length of an ARP packet for IPv4 over Ethernet. senderAt is where its sender's MAC and IP addresses start.
	arpBytes, senderAt = 28, 8
	// probeWait is how long a machine on the link may take to answer.
	probeWait = 300 * time.Millisecond
)

// askARP broadcasts an ARP request, and returns the socket that gets the answers.
func (l link) askARP(sender, target netip.Addr) (int, error) {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("cannot open a socket for ARP: %w", err)
	}
	everyone := &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP)),
		Ifindex:  l.Attrs().Index, Halen: macBytes, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	}
	// The header says: Ethernet, IPv4, the lengths of their addresses, and a request.
	header := []byte{0, unix.ARPHRD_ETHER, unix.ETH_P_IP >> 8, 0, macBytes, net.IPv4len, 0, 1}
	packet := slices.Concat(header, l.Attrs().HardwareAddr, sender.AsSlice(), make([]byte, macBytes), target.AsSlice())
	if err = unix.Bind(socket, everyone); err == nil {
		err = unix.Sendto(socket, packet, 0, everyone)
	}
	if err != nil {
		return 0, errors.Join(fmt.Errorf("cannot send ARP on %s: %w", l.Attrs().Name, err), unix.Close(socket))
	}
	return socket, nil
}

// announce sends a gratuitous ARP, which has the link's machines and switches send the address's traffic here.
func (l link) announce(address netip.Addr) error {
	socket, err := l.askARP(address, address)
	if err != nil {
		return err
	}
	return unix.Close(socket)
}

// whoHas returns the MAC address of another machine that answers for an address, or nil.
func (l link) whoHas(address netip.Addr) (_ net.HardwareAddr, err error) {
	// A request from 0.0.0.0 changes nobody's ARP cache.
	socket, err := l.askARP(netip.IPv4Unspecified(), address)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, unix.Close(socket)) }()
	packet := make([]byte, arpBytes)
	for end := time.Now().Add(probeWait); time.Now().Before(end); {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLIN}}, int(probeWait.Milliseconds()/10)); n < 1 {
			continue
		}
		n, err := unix.Read(socket, packet)
		if err != nil {
			return nil, fmt.Errorf("cannot read ARP on %s: %w", l.Attrs().Name, err)
		}
		if sender := packet[senderAt:]; n == arpBytes && netip.AddrFrom4([4]byte(sender[macBytes:])) == address {
			return sender[:macBytes], nil
		}
	}
	return nil, nil
}
