//go:build cluster

package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"coven/shared/catalog"
	"coven/shared/spec"
)

var outsideAddress6 = addr("fd77::1")

// addIPv6 gives the lab's machines IPv6 addresses, and has the nodes' next pass set up both families.
func (l *lab) addIPv6() *lab {
	l.outside.run("ip address add %s/64 dev switch nodad", outsideAddress6)
	if l.nodes[0].config.Backend == catalog.VXLAN {
		l.outside.run("nft add rule bridge cloud forward ip6 saddr != { ::, fe80::/10, fd77::/64 } drop")
	}
	var peers []Peer
	for i, n := range l.nodes {
		c, dual := &n.config, dualConfig(n.config.Backend)
		c.PodRanges, c.ServiceRanges = dual.PodRanges, dual.ServiceRanges
		c.Subnet6, c.Address6 = prefix(fmt.Sprintf("fd01:0:0:%d::/64", i+1)), addr(fmt.Sprintf("fd77::1%d", i+1))
		n.run("ip address add %s/64 dev eth1 nodad", c.Address6)
		// The link needs a link-local address to ask for a neighbour on a pod's behalf, and its own may still be tentative.
		n.run("ip address add fe80::1%d/64 dev eth1 nodad", i+1)
		// A site's wider route covers the pod range.
		n.run("ip route add fd00::/12 via fe80::dead dev eth0")
		n.do(sysctl{bridgeFilter6.name, "0"}.setHere(n.t))
		peers = append(peers, Peer{c.Subnet, c.Address, c.Subnet6, c.Address6})
	}
	for _, n := range l.nodes {
		n.config.Peers = peers
	}
	return l
}

// expectTraffic6 is expectTraffic for IPv6.
func (l *lab) expectTraffic6(pods []labPod) {
	l.outside.t.Helper()
	for i, from := range l.nodes {
		pods[i].expect(outsideAddress6, serverPort, from.config.Address6)
		l.outside.expect(from.config.Address6, testHostPort, outsideAddress6)
		for j, to := range l.nodes {
			pods[i].expect(to.config.Address6, serverPort, pods[i].address6)
			if i == j || from.config.Backend == catalog.VXLAN {
				from.expect(pods[j].address6, serverPort, gateway6(from.config.Subnet6))
			} else {
				from.expect(pods[j].address6, serverPort, from.config.Address6)
			}
			if i != j {
				pods[i].expect(pods[j].address6, serverPort, pods[i].address6)
				pods[i].expect(to.config.Address6, testHostPort, pods[i].address6)
				from.expect(to.config.Address6, testHostPort, from.config.Address6)
			}
		}
	}
}

func (n *namespace) dial(to netip.Addr, port uint16, timeout time.Duration) error {
	return n.try(func() error {
		c, err := net.DialTimeout("tcp", netip.AddrPortFrom(to, port).String(), timeout)
		if err != nil {
			return err
		}
		return c.Close()
	})
}

func TestDualStack(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend catalog.Backend) {
		l := newLab(t, backend, 2).addIPv6()
		n, other := l.nodes[0], l.nodes[1]
		before := n.snapshot()
		pods := l.start()
		must(t, n.validate(t.Context(), n.currentConflist()))
		for _, in := range []string{n.run("ip address show dev %s tentative", BridgeName), pods[0].run("ip address show tentative")} {
			if in != "" {
				t.Errorf("the first pod waits for duplicate address detection:\n%s", in)
			}
		}
		l.expectTraffic(pods)
		l.expectTraffic6(pods)
		if err := n.dial(netip.IPv6Loopback(), testHostPort, time.Second); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a call to a host port at ::1 was not refused: %v", err)
		}

		// These rules stand in for kube-proxy: a Service whose endpoint is on the caller's own bridge.
		second, service := n.startPod(nil), n.config.ServiceRanges[1].Addr().Next()
		early := make(chan error, 1)
		go func() { early <- second.dial(service, serverPort, 20*time.Second) }()
		time.Sleep(200 * time.Millisecond)
		n.run("nft add table ip6 proxy")
		for _, hook := range []string{"prerouting", "output"} {
			n.run("nft add chain ip6 proxy %s { type nat hook %[1]s priority -100 ; }", hook)
			n.run("nft add rule ip6 proxy %s ip6 daddr %s dnat to %s", hook, service, pods[0].address6)
		}
		if err := <-early; err != nil {
			t.Errorf("a call that began before the Service had rules: %v", err)
		}
		n.expect(service, serverPort, n.config.Address6)
		second.expect(service, serverPort, second.address6)
		n.run("nft delete table ip6 proxy")

		peers := n.config.Peers
		n.config.Peers, n.config.Keep = nil, []netip.Prefix{other.config.Subnet, other.config.Subnet6}
		if done := n.converge(); len(done) > 0 {
			t.Errorf("running pods and a silent peer made a pass do %q", done)
		}
		n.config.Keep = nil
		n.converge()
		if left := n.snapshot() + n.run("ip neighbour show nud permanent"); strings.Contains(left, "fd01:0:0:2:") || strings.Contains(left, "fd77::12") || strings.Contains(left, "PERMANENT") {
			t.Errorf("a removed peer left traces:\n%s", left)
		}
		n.config.Peers = peers
		n.converge()

		n.apply(n.planRemoval)
		if after := n.snapshot(); after != before {
			t.Errorf("the removal left\n%s\nwhere there was\n%s", after, before)
		}
	})
}

func TestIPv6DriftIsRepaired(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend catalog.Backend) {
		l := newLab(t, backend, 2).addIPv6()
		n, pods := l.nodes[0], l.start()
		damage := []string{
			"ip route del fd01:0:0:2::/64",
			"ip route add fd01:0:0:9::/64 via fd77::19 proto 167",
			"nft delete table ip6 coven-pods",
			"nft insert rule ip6 coven-pods masquerade-pods masquerade",
			"nft flush set ip6 coven-pods nodes",
		}
		if backend == catalog.VXLAN {
			damage = append(damage,
				"ip link del coven-vxlan",
				"ip link set coven-vxlan down",
				"ip link set coven-vxlan mtu 1000",
				"ip -6 address flush dev coven-vxlan scope global",
				"ip -6 route flush table 1670",
				"ip -6 rule del priority 1670",
				"ip neighbour replace fe80::2c0:a01:200 lladdr 02:00:00:00:00:02 dev coven-vxlan")
		}
		for _, command := range damage {
			n.run("%s", command)
			if len(n.converge()) == 0 {
				t.Errorf("%q went unnoticed", command)
			}
			l.expectTraffic6(pods)
		}

		// The node's address goes for a while, as when its lease is renewed late.
		n.run("ip address del %s/64 dev eth1", n.config.Address6)
		n.converge()
		l.expectTraffic(pods)
		n.run("ip address add %s/64 dev eth1 nodad", n.config.Address6)
		n.converge()
		l.expectTraffic6(pods)
	})
}

func TestARunningNetworkGainsRanges(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend catalog.Backend) {
		l := newLab(t, backend, 2)
		// The second node has a small subnet, of a further range.
		l.nodes[1].config.Subnet = prefix("10.9.0.64/26")
		l.nodes[1].config.Peers[1].Subnet = l.nodes[1].config.Subnet
		further := func() {
			for _, n := range l.nodes {
				n.config.PodRanges = append(slices.Clip(n.config.PodRanges), prefix("10.9.0.0/24"), prefix("fd09::/48"))
			}
		}
		further()
		old := l.start()
		l.expectTraffic(old)

		l.addIPv6()
		further()
		l.nodes[1].config.Subnet6 = prefix("fd09::100/120")
		l.nodes[1].config.Peers[1].Subnet6 = l.nodes[1].config.Subnet6
		for _, n := range l.nodes {
			n.converge()
		}
		l.expectTraffic(old)
		// The old pods keep the host port in IPv4.
		pods := l.start()
		l.expectTraffic6(pods)
		pods[0].expect(old[1].address, serverPort, pods[0].address)
		n := l.nodes[0]
		if done := n.apply(func(ctx context.Context) ([]Change, error) {
			return n.planHostPorts(ctx, running(old[0].id, pods[0].id))
		}); len(done) > 0 {
			t.Errorf("with pods of one family and of both, a pass did %q", done)
		}
	})
}

func TestDualStackPodsAreRepairedAndCollected(t *testing.T) {
	l := newLab(t, catalog.VXLAN, 1).addIPv6()
	n, pod := l.nodes[0], l.start()[0]
	rules := func() int { return strings.Count(n.run("nft list ruleset"), pod.id) }
	want := rules()
	for _, damage := range []string{"nft flush ruleset", "nft flush table ip6 " + portmapTable, "nft flush table ip " + portmapTable} {
		n.run("%s", damage)
		n.converge()
		n.apply(func(ctx context.Context) ([]Change, error) { return n.planHostPorts(ctx, running(pod.id)) })
		if got := rules(); got != want {
			t.Errorf("after %q the pod has %d rules, want %d", damage, got, want)
		}
		l.outside.expect(n.config.Address, testHostPort, outsideAddress)
		l.outside.expect(n.config.Address6, testHostPort, outsideAddress6)
	}

	must(t, os.Remove(pod.path))
	conflist := n.currentConflist()
	n.apply(func(ctx context.Context) ([]Change, error) { return n.planGC(ctx, conflist, running()) })
	if left, err := n.reservations(); err != nil || len(left) > 0 || rules() > 0 {
		t.Errorf("a lost sandbox keeps %d rules and the addresses %v: %v", rules(), left, err)
	}
}

// advertise sends a router advertisement from the switch.
func (l *lab) advertise(lifetime byte) {
	l.outside.do(func() error {
		link, err := net.InterfaceByName("switch")
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_ICMPV6)
		if err != nil {
			return err
		}
		const routerAdvertisement, hops = 134, 255
		zone := uint32(link.Index)
		return errors.Join(
			unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, hops),
			unix.Bind(fd, &unix.SockaddrInet6{Addr: addr("fe80::1").As16(), ZoneId: zone}),
			unix.Sendto(fd, []byte{0: routerAdvertisement, 7: lifetime, 15: 0}, 0, &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: zone}),
			unix.Close(fd))
	})
}

func TestForwardingKeepsAnAdvertisedDefaultRoute(t *testing.T) {
	l := newLab(t, catalog.VXLAN, 1).addIPv6()
	n := l.nodes[0]
	l.outside.run("ip address add fe80::1/64 dev switch nodad")
	hasRoute := func() bool { return strings.Contains(n.run("ip -6 route show default"), "via fe80::1 dev eth1") }
	advertise := func(lifetime byte) {
		t.Helper()
		for deadline := time.Now().Add(10 * time.Second); hasRoute() != (lifetime > 0); time.Sleep(20 * time.Millisecond) {
			if l.advertise(lifetime); time.Now().After(deadline) {
				t.Fatalf("the node ignores an advertisement with the lifetime %d", lifetime)
			}
		}
	}
	advertise(200)
	l.start()
	if !hasRoute() {
		t.Fatal("the default route is gone")
	}
	advertise(0)
	advertise(200)
}

func TestAMachineIsCheckedInIPv6(t *testing.T) {
	n := newLab(t, catalog.VXLAN, 1).addIPv6().nodes[0]
	n.run("ip address add 2001:db8::5/64 dev eth1 nodad valid_lft 600 preferred_lft 600")
	n.run("ip address add fd00::5/64 dev eth0 nodad")
	n.do(func() error {
		found, err := FindAddresses6(n.config.Address)
		if want := []netip.Addr{n.config.Address6, addr("2001:db8::5")}; !slices.Equal(found.Stable, want) {
			t.Errorf("found %+v, want %v", found, want)
		}
		return err
	})

	networks := func() (list []spec.Network) {
		n.do(func() (err error) { list, err = HostNetworks(t.Context()); return err })
		return list
	}
	before := networks()
	if want := (spec.Network{Prefix: prefix("fd77::/64"), OnLink: true, What: "address fd77::11/64 on eth1"}); !slices.Contains(before, want) || strings.Contains(fmt.Sprint(before), "fe80::/64") {
		t.Errorf("the networks are %v; want %v, and no link-local one", before, want)
	}

	for _, c := range []struct {
		rule string
		want uint16
	}{
		{"nft add table inet fw ; add chain inet fw input { type filter hook input priority 0 ; }", 0},
		{"nft add rule inet fw input meta nfproto ipv6 tcp dport 10250 reject with tcp reset", 10250},
		{"nft insert rule inet fw input ip6 saddr fd01::/48 accept", 0},
	} {
		n.run("%s", c.rule)
		n.do(func() error {
			got, err := BlockedForPods(t.Context(), n.config.PodRanges[1], n.config.Address6, []uint16{6443, 10250})
			if got != c.want {
				t.Errorf("after %q port %d is blocked, want %d", c.rule, got, c.want)
			}
			return err
		})
	}

	n.converge()
	n.startPod(nil)
	if now := networks(); !slices.Equal(before, now) {
		t.Errorf("the pod network changed the host's networks from %v to %v", before, now)
	}

	for _, f := range []family{ipv4, ipv6} {
		n.run("nft add table %s kube-proxy", f.nft)
		for _, c := range serviceChains[0] {
			n.run("nft add chain %s kube-proxy %s ; add rule %[1]s kube-proxy %[2]s counter", f.nft, c.chain)
		}
		n.do(func() error {
			got, err := HasServiceRules(true)
			if got != (f == ipv6) {
				t.Errorf("with kube-proxy's rules up to %s: got %t", f.nft, got)
			}
			return err
		})
	}
}
