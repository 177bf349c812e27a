package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"coven/shared/host/reach"
)

const (
	probeLink    = "coven-probe"
	probeTimeout = 3 * time.Second
)

// The addresses of the two ends of probeLink.
var probeHostMAC, probePodMAC = mac{0x02, 0xc1, 0, 0, 0, 1}, mac{0x02, 0xc1, 0, 0, 0, 2}

// BlockedForPods returns the first of a node's TCP ports that its firewall blocks for pods, or 0. Firewall rules
// vary too much to analyse, so this connects from a temporary network namespace with a pod's address.
// pods and node are of one family.
func BlockedForPods(ctx context.Context, pods netip.Prefix, node netip.Addr, ports []uint16) (blocked uint16, err error) {
	var listen []reach.Port
	for _, port := range ports {
		listen = append(listen, reach.Port{Address: netip.AddrPortFrom(node, port)})
	}
	// A port that cannot be opened is in use, and then its owner accepts the connection.
	stop, _ := reach.Listen(ctx, listen)
	defer stop()
	// The range's last address is that of a subnet too, whatever their size, and so no pod's.
	err = asPod(lastAddress(pods), node, func() {
		for _, port := range listen {
			conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", port.Address.String())
			if err != nil {
				blocked = port.Address.Port()
				return
			}
			_ = conn.Close() // Only the handshake matters.
		}
	})
	if err != nil {
		return 0, fmt.Errorf("cannot make a stand-in for a pod: %w", err)
	}
	return blocked, ctx.Err()
}

// asPod runs f in a new network namespace that has the address pod and a link to the node.
func asPod(pod, node netip.Addr, f func()) error {
	machine, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer machine.Close()
	return inNewNamespace(func(inside netns.NsHandle) (err error) {
		const podLink = "eth0"
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr = probeLink, probeHostMAC[:]
		outer := netlink.NewVeth(attrs)
		outer.PeerName, outer.PeerHardwareAddr, outer.PeerNamespace = podLink, probePodMAC[:], netlink.NsFd(inside)
		if err := machine.LinkAdd(outer); err != nil {
			return err
		}
		// The link would go with the namespace, but only some time later.
		defer func() { err = errors.Join(err, machine.LinkDel(outer)) }()
		inner, err := netlink.LinkByName(podLink)
		if err != nil {
			return err
		}
		err = errors.Join(
			netlink.AddrAdd(inner, &netlink.Addr{IPNet: toIPNet(single(pod)), Flags: unix.IFA_F_NODAD}),
			machine.LinkSetUp(outer), netlink.LinkSetUp(inner),
			addHostRoute(machine, outer, pod, probePodMAC), addHostRoute(new(netlink.Handle), inner, node, probeHostMAC))
		if err == nil {
			f()
		}
		return err
	})
}

// addHostRoute routes one address over a link, with no need to ask for the neighbour.
func addHostRoute(h *netlink.Handle, l netlink.Link, to netip.Addr, at mac) error {
	index := l.Attrs().Index
	return errors.Join(
		h.RouteAdd(&netlink.Route{LinkIndex: index, Dst: toIPNet(single(to)), Scope: netlink.SCOPE_LINK}),
		h.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: to.AsSlice(), HardwareAddr: at[:]}))
}

// inNewNamespace runs f on a thread of its own, in a network namespace that ends with f.
func inNewNamespace(f func(netns.NsHandle) error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- func() error {
			before, err := netns.Get()
			if err != nil {
				return err
			}
			defer func() { _ = before.Close() }()
			inside, err := netns.New()
			if err != nil {
				return err
			}
			defer func() { _ = inside.Close() }()
			// Switch the thread back. It may be the main thread, which never exits and whose namespace /proc/self shows.
			return errors.Join(f(inside), netns.Set(before))
		}()
	}()
	return <-done
}
