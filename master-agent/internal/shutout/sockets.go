package shutout

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// closeConnections resets the connections that a local port has accepted from the addresses, as "ss --kill" does.
func closeConnections(port uint16, from []netip.Prefix) (closed int, err error) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, failure := netlink.SocketDiagTCP(family)
		// An interrupted list is only incomplete, and a kernel without IPv6 has none of that family.
		if failure != nil && !errors.Is(failure, netlink.ErrDumpInterrupted) && family == unix.AF_INET {
			return closed, fmt.Errorf("cannot list the connections: %w", failure)
		}
		for _, s := range sockets {
			peer, _ := netip.AddrFromSlice(s.ID.Destination)
			if s.State != netlink.TCP_ESTABLISHED || s.ID.SourcePort != port || !slices.ContainsFunc(from, func(p netip.Prefix) bool { return p.Contains(peer.Unmap()) }) {
				continue
			}
			if failure := destroy(s); failure == nil {
				closed++
			} else if !errors.Is(failure, unix.ENOENT) {
				err = fmt.Errorf("cannot close a connection, which needs a kernel with CONFIG_INET_DIAG_DESTROY: %w", failure)
			}
		}
	}
	return closed, err
}

// destroy is the library's SocketDestroy for both families; that one takes only IPv4.
func destroy(s *netlink.Socket) error {
	// This is the kernel's inet_diag_req_v2.
	request := []byte{s.Family, unix.IPPROTO_TCP, 0, 0, 0, 0, 0, 0}
	request = binary.BigEndian.AppendUint16(request, s.ID.SourcePort)
	request = binary.BigEndian.AppendUint16(request, s.ID.DestinationPort)
	var source, destination [16]byte
	if s.Family == unix.AF_INET {
		copy(source[:], s.ID.Source.To4())
		copy(destination[:], s.ID.Destination.To4())
	} else {
		source, destination = [16]byte(s.ID.Source.To16()), [16]byte(s.ID.Destination.To16())
	}
	request = slices.Concat(request, source[:], destination[:])
	for _, word := range []uint32{s.ID.Interface, s.ID.Cookie[0], s.ID.Cookie[1]} {
		request = binary.NativeEndian.AppendUint32(request, word)
	}
	message := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	message.AddRawData(request)
	_, err := message.Execute(unix.NETLINK_INET_DIAG, 0)
	return err
}
