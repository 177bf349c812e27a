//go:build cluster

package enforcer

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"coven/shared/netpol"
)

var (
	labNode = netpol.Node{Name: "lab", Bridge: "pods", Subnets: []netip.Prefix{netip.MustParsePrefix("10.1.1.0/24"), netip.MustParsePrefix("fd00:1:0:1::/64")}}
	// labAddresses are the node's own.
	labAddresses = []netip.Addr{netip.MustParseAddr("10.9.0.1"), netip.MustParseAddr("fd00:9::1")}
)

// The main thread never ends, so no test may move it to another namespace.
func init() { runtime.LockOSThread() }

// lab is a network namespace that routes between two TUN devices: the pods' link and the uplink.
// Writing packets by hand reaches SCTP too, for which a kernel may have no sockets.
type lab struct {
	t            *testing.T
	pods, uplink *os.File
	nft          *nftables.Conn
	sourcePort   uint16
}

// newLab moves the test's goroutine, and the programs that it runs, into a new namespace.
func newLab(t *testing.T) *lab {
	runtime.LockOSThread()
	handle, err := netns.New()
	if err != nil {
		t.Fatalf("cannot make a network namespace: %v; run the cluster tests as root", err)
	}
	must(t, handle.Close())
	l := &lab{t: t}
	for name, value := range map[string]string{
		"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1", "ipv4/conf/all/rp_filter": "0", "ipv4/conf/default/rp_filter": "0",
		"netfilter/nf_conntrack_checksum": "0",
	} {
		must(t, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0o600))
	}
	l.pods, l.uplink = l.tun(labNode.Bridge), l.tun("uplink")
	for i, subnet := range labNode.Subnets {
		family := []string{"-4", "-6"}[i]
		l.run("ip", family, "address", "add", labAddresses[i].String(), "dev", "lo")
		l.run("ip", family, "route", "add", subnet.String(), "dev", labNode.Bridge)
		l.run("ip", family, "route", "add", "default", "dev", "uplink")
	}
	l.run("ip", "link", "set", "lo", "up")
	l.nft, err = nftables.New(nftables.AsLasting())
	must(t, err)
	t.Cleanup(func() { must(t, l.nft.CloseLasting()) })
	return l
}

func (l *lab) tun(name string) *os.File {
	link := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true}
	must(l.t, netlink.LinkAdd(link))
	must(l.t, netlink.LinkSetUp(link))
	l.t.Cleanup(func() { must(l.t, link.Fds[0].Close()) })
	return link.Fds[0]
}

func (l *lab) run(command ...string) string {
	l.t.Helper()
	out, err := exec.CommandContext(l.t.Context(), command[0], command[1:]...).CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v: %s", strings.Join(command, " "), err, out)
	}
	return string(out)
}

func (l *lab) link(address netip.Addr) *os.File {
	if labNode.Has(address) {
		return l.pods
	}
	return l.uplink
}

// passes sends the first packet of a new connection, from the link that its source is on.
func (l *lab) passes(p packet) bool { l.t.Helper(); return l.passesFrom(l.link(p.from), p) }

// passesFrom also checks that a packet is counted if and only if it does not come out. The kernel has dealt with it when the write returns.
func (l *lab) passesFrom(link *os.File, p packet) bool {
	l.t.Helper()
	l.sourcePort = 20000 + (l.sourcePort+1)%40000
	data, segment := encode(p, l.sourcePort)
	before := l.denied()
	_, err := link.Write(data)
	must(l.t, err)
	passed := l.denied() == before
	if came := l.cameOut(l.link(p.to), segment); came != passed && !slices.Contains(labAddresses, p.to) {
		l.t.Fatalf("%v: came out %v, but counted as denied %v", p, came, !passed)
	}
	return passed
}

func (l *lab) denied() (sum uint64) {
	for _, d := range netpol.Directions {
		counter, err := l.nft.GetObject(&nftables.CounterObj{Table: netlinkTable, Name: netpol.Counter(d)})
		must(l.t, err)
		sum += counter.(*nftables.CounterObj).Packets
	}
	return sum
}

// cameOut reads all that waits on a link. An ICMP error quotes the segment too, but is longer.
func (l *lab) cameOut(link *os.File, segment []byte) (found bool) {
	raw, err := link.SyscallConn()
	must(l.t, err)
	must(l.t, raw.Control(func(fd uintptr) {
		for buffer := make([]byte, 1500); ; {
			n, err := unix.Read(int(fd), buffer)
			if err != nil {
				return
			}
			found = found || n <= 40+len(segment) && bytes.HasSuffix(buffer[:n], segment) && (buffer[0]>>4 == 6 || n == 20+len(segment))
		}
	}))
	return found
}

// encode returns an IP packet, and the part of it after the IP header.
func encode(p packet, sourcePort uint16) (data, segment []byte) {
	segment = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, sourcePort), p.port)
	var protocol byte
	switch p.protocol {
	case corev1.ProtocolTCP:
		protocol, segment = unix.IPPROTO_TCP, append(segment, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff, 0, 0, 0, 0) // SYN
	case corev1.ProtocolUDP:
		protocol, segment = unix.IPPROTO_UDP, append(segment, 0, 8, 0, 0)
	default:
		init := []byte{1, 0, 0, 20, 0, 0, 0, 1, 0, 0, 0xff, 0xff, 0, 1, 0, 1, 0, 0, 0, 1}
		protocol, segment = unix.IPPROTO_SCTP, slices.Concat(segment, make([]byte, 8), init)
	}
	if p.from.Is6() {
		return slices.Concat([]byte{0x60, 0, 0, 0, 0, byte(len(segment)), protocol, 64}, p.from.AsSlice(), p.to.AsSlice(), segment), segment
	}
	header := slices.Concat([]byte{0x45, 0, 0, byte(20 + len(segment)), 0, 0, 0, 0, 64, protocol, 0, 0}, p.from.AsSlice(), p.to.AsSlice())
	var sum uint32
	for word := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum&0xffff + sum>>16
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum+sum>>16))
	return append(header, segment...), segment
}
