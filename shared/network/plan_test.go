package network

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"coven/shared/catalog"
)

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix
)

func ranges(list ...string) (r catalog.Ranges) {
	for _, text := range list {
		r = append(r, prefix(text))
	}
	return r
}

func newPeer(subnet netip.Prefix, address netip.Addr) Peer {
	return Peer{Subnet: subnet, Address: address}
}

func testConfig(backend catalog.Backend) Config {
	return Config{
		Backend: backend, PodRanges: ranges("10.1.0.0/16"), ServiceRanges: ranges("10.152.183.0/24"),
		Subnet: prefix("10.1.1.0/24"), Address: addr("10.77.0.11"), MTU: 1450,
		Peers: []Peer{newPeer(prefix("10.1.2.0/24"), addr("10.77.0.12"))},
	}
}

func freshMachine() state {
	return state{
		uplink:  link{"eth0", 1500},
		foreign: []route{{table: mainTable, to: prefix("10.77.0.0/24"), link: "eth0"}, {table: mainTable, to: prefix("fd77::/64"), link: "eth0"}},
	}
}

// settled is a machine that matches c.
func settled(c Config) state {
	s := freshMachine()
	s.ipv6.hasAddress = true
	want := desiredState(c, s)
	s.routes, s.entries, s.rules = want.routes, want.entries, want.rules
	s.table = &tableState{body: "rules", seal: sealOf(ipv4, chains(c, "eth0"), "rules"), nodes: ipv4.only(want.nodes)}
	s.bridge, s.podLinks = &link{BridgeName, c.MTU}, []link{{"veth1", c.MTU}}
	if c.Backend == catalog.VXLAN {
		s.tunnel = &tunnelState{
			tunnel: tunnel{uplink: "eth0", source: c.Address, mac: tunnelMAC(c.Subnet), vni: vni, port: catalog.VXLANPort},
			mtu:    c.MTU, up: true, loose: true, addresses: []netip.Prefix{single(c.Subnet.Addr())},
		}
	}
	if c.dualStack() {
		s.table6 = &tableState{body: "rules", seal: sealOf(ipv6, chains6(c), "rules"), nodes: ipv6.only(want.nodes)}
		s.ipv6.set = slices.Concat(linkSysctls6(BridgeName), linkSysctls6(tunnelName))
		if s.tunnel != nil {
			s.tunnel.addresses6 = []netip.Prefix{single(gateway6(c.Subnet6))}
		}
	}
	return s
}

func whats(changes []Change) []string {
	var lines []string
	for _, c := range changes {
		lines = append(lines, c.What)
	}
	return lines
}

func TestDecide(t *testing.T) {
	third := newPeer(prefix("10.1.3.0/24"), addr("10.77.0.13"))
	silence := func(c *Config, _ *state) { c.Keep, c.Peers = []netip.Prefix{c.Peers[0].Subnet}, nil }
	build := []string{
		"create coven-vxlan on eth0 from 10.77.0.11, UDP port 4789",
		"set net.ipv4.conf.coven-vxlan.rp_filter to 2",
		"add address 10.1.1.0/32 to coven-vxlan",
		"bring up coven-vxlan",
		"add forwarding entry 02:c0:0a:01:02:00 to 10.77.0.12",
		"add neighbour 10.1.2.0 at 02:c0:0a:01:02:00",
		"add route 10.152.183.0/24 on coven-vxlan",
		"add route 10.1.2.0/24 via 10.1.2.0 on coven-vxlan",
		"add route 10.77.0.12/32 via 10.1.2.0 on coven-vxlan in table 1670",
	}
	for _, test := range []struct {
		name    string
		backend catalog.Backend
		edit    func(*Config, *state)
		want    []string
	}{
		{"settled", catalog.VXLAN, func(*Config, *state) {}, nil},
		{"settled", catalog.HostGateway, func(*Config, *state) {}, nil},
		{"silent peer", catalog.VXLAN, silence, nil},
		{"silent peer", catalog.HostGateway, silence, nil},
		{"own record among the peers", catalog.VXLAN, func(c *Config, _ *state) { c.Peers = append(c.Peers, newPeer(c.Subnet, c.Address)) }, nil},
		{"fresh", catalog.VXLAN, func(_ *Config, s *state) { *s = freshMachine() },
			slices.Concat([]string{"write nftables table coven-pods"}, build, []string{"add routing rule from 10.1.1.0/24 to table 1670"})},
		{"fresh", catalog.HostGateway, func(_ *Config, s *state) { *s = freshMachine() }, []string{
			"write nftables table coven-pods",
			"add route 10.152.183.0/24 on eth0",
			"add route 10.1.2.0/24 via 10.77.0.12 on eth0",
		}},
		{"tunnel on another link", catalog.VXLAN, func(_ *Config, s *state) { s.tunnel.uplink = "eth1" },
			append([]string{"delete link coven-vxlan"}, build...)},
		{"new peer", catalog.VXLAN, func(c *Config, _ *state) { c.Peers = append(c.Peers, third) }, []string{
			"add 10.77.0.13 to the nftables set nodes",
			"add forwarding entry 02:c0:0a:01:03:00 to 10.77.0.13",
			"add neighbour 10.1.3.0 at 02:c0:0a:01:03:00",
			"add route 10.1.3.0/24 via 10.1.3.0 on coven-vxlan",
			"add route 10.77.0.13/32 via 10.1.3.0 on coven-vxlan in table 1670",
		}},
		{"removed peer", catalog.HostGateway, func(c *Config, _ *state) { c.Peers = nil }, []string{
			"remove 10.77.0.12 from the nftables set nodes",
			"remove route 10.1.2.0/24 via 10.77.0.12 on eth0",
		}},
		{"moved peer that is also kept", catalog.HostGateway, func(c *Config, _ *state) {
			c.Peers[0].Address, c.Keep = third.Address, []netip.Prefix{c.Peers[0].Subnet}
		}, []string{
			"add 10.77.0.13 to the nftables set nodes",
			"remove 10.77.0.12 from the nftables set nodes",
			"replace route 10.1.2.0/24 via 10.77.0.13 on eth0",
		}},
		{"silent peer's address reused", catalog.VXLAN, func(c *Config, _ *state) {
			c.Keep, c.Peers[0].Subnet = []netip.Prefix{c.Peers[0].Subnet}, third.Subnet
		}, []string{
			"add forwarding entry 02:c0:0a:01:03:00 to 10.77.0.12",
			"add neighbour 10.1.3.0 at 02:c0:0a:01:03:00",
			"add route 10.1.3.0/24 via 10.1.3.0 on coven-vxlan",
			"replace route 10.77.0.12/32 via 10.1.3.0 on coven-vxlan in table 1670",
		}},
		{"new MTU", catalog.VXLAN, func(c *Config, _ *state) { c.MTU = 1350 }, []string{
			"set the MTU of coven-vxlan to 1350",
			"set the MTU of running pods to 1350",
			"set the MTU of coven-pods to 1350",
		}},
		{"edited table", catalog.VXLAN, func(_ *Config, s *state) { s.table.body = "other rules" }, []string{"write nftables table coven-pods"}},
		{"wider pod range", catalog.VXLAN, func(c *Config, _ *state) { c.PodRanges = ranges("10.0.0.0/14") }, []string{"write nftables table coven-pods"}},
		{"further ranges", catalog.HostGateway, func(c *Config, _ *state) {
			c.PodRanges, c.ServiceRanges = append(c.PodRanges, prefix("10.9.0.0/20")), append(c.ServiceRanges, prefix("10.153.0.0/20"))
			c.Peers = append(c.Peers, newPeer(prefix("10.9.0.64/26"), third.Address))
		}, []string{
			"write nftables table coven-pods",
			"add route 10.153.0.0/20 on eth0",
			"add route 10.9.0.64/26 via 10.77.0.13 on eth0",
		}},
	} {
		t.Run(test.name+" "+string(test.backend), func(t *testing.T) {
			c := testConfig(test.backend)
			have := settled(c)
			test.edit(&c, &have)
			if diff := cmp.Diff(test.want, whats(system.decide(c, have))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBadPeerFailsLastAndAlone(t *testing.T) {
	for want, peer := range map[string]Peer{
		"is not on the link of eth0":    newPeer(prefix("10.1.0.0/24"), addr("10.88.0.5")),
		"not part of the pod range":     newPeer(prefix("0.0.0.0/0"), addr("10.77.0.14")),
		"address of another node":       newPeer(prefix("10.1.0.0/24"), addr("10.77.0.11")),
		"has its own route 10.1.9.0/24": newPeer(prefix("10.1.9.0/24"), addr("10.77.0.19")),
	} {
		c, have := testConfig(catalog.HostGateway), freshMachine()
		c.Peers = append(c.Peers, peer)
		have.foreign = append(have.foreign, route{table: mainTable, to: prefix("10.1.9.0/24"), link: "eth1"})
		changes := system.decide(c, have)
		good := []string{"write nftables table coven-pods", "add route 10.152.183.0/24 on eth0", "add route 10.1.2.0/24 via 10.77.0.12 on eth0"}
		if len(changes) != len(good)+1 || !slices.Equal(whats(changes[:len(good)]), good) {
			t.Fatalf("with peer %v the plan is %q", peer, whats(changes))
		}
		if err := changes[len(good)].Do(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadConfig(t *testing.T) {
	for want, edit := range map[string]func(*Config){
		"has no pod network":     func(c *Config) { c.Backend = "" },
		"not an IPv4 network":    func(c *Config) { c.Subnet = prefix("10.1.1.1/24") },
		"pod MTU 0":              func(c *Config) { c.MTU = 0 },
		"must be IPv4 networks":  func(c *Config) { c.ServiceRanges = nil },
		"outside the pod range":  func(c *Config) { c.Subnet = prefix("10.2.0.0/24") },
		"is not an IPv4 address": func(c *Config) { c.Address = addr("fd00::1") },
		"not an IPv6 network":    func(c *Config) { c.Subnet6 = c.Subnet },
		"fd01::/64 is outside":   func(c *Config) { c.Subnet6 = prefix("fd01::/64") },
		"cluster network by 30":  func(c *Config) { *c = dualConfig(c.Backend); c.MTU = 1250 },
	} {
		c := testConfig(catalog.VXLAN)
		edit(&c)
		if err := c.check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
