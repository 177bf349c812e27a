package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coven/shared/catalog"
)

func dualConfig(backend catalog.Backend) Config {
	c := testConfig(backend)
	c.PodRanges, c.ServiceRanges = append(c.PodRanges, prefix("fd01::/48")), append(c.ServiceRanges, prefix("fd98::/108"))
	c.Subnet6, c.Address6 = prefix("fd01:0:0:1::/64"), addr("fd77::11")
	c.Peers[0].Subnet6, c.Peers[0].Address6 = prefix("fd01:0:0:2::/64"), addr("fd77::12")
	return c
}

func TestDecideIPv6(t *testing.T) {
	const hop = "fe80::2c0:a01:200"
	unchanged := func(*Config, *state) {}
	silence := func(c *Config, _ *state) {
		c.Keep, c.Peers = []netip.Prefix{c.Peers[0].Subnet, c.Peers[0].Subnet6}, nil
	}
	gain := func(c *Config, s *state) { *s = settled(testConfig(c.Backend)) }
	prepare := func(link string) (lines []string) {
		for _, s := range linkSysctls6(link) {
			lines = append(lines, s.set().What)
		}
		return lines
	}
	for _, test := range []struct {
		name    string
		backend catalog.Backend
		edit    func(*Config, *state)
		want    []string
	}{
		{"settled", catalog.VXLAN, unchanged, nil},
		{"settled", catalog.HostGateway, unchanged, nil},
		{"silent peer", catalog.VXLAN, silence, nil},
		{"silent peer", catalog.HostGateway, silence, nil},
		{"gained", catalog.VXLAN, gain, slices.Concat([]string{"write nftables table ip6 coven-pods"}, prepare(BridgeName), prepare(tunnelName), []string{
			"add address fd01:0:0:1::1/128 to coven-vxlan",
			"add neighbour " + hop + " at 02:c0:0a:01:02:00",
			"add route fd98::/108 on coven-vxlan",
			"add route fd01:0:0:2::/64 via " + hop + " on coven-vxlan",
			"add route fd77::12/128 via " + hop + " on coven-vxlan in table 1670",
			"add routing rule from fd01:0:0:1::/64 to table 1670",
		})},
		{"gained", catalog.HostGateway, gain, slices.Concat([]string{"write nftables table ip6 coven-pods"}, prepare(BridgeName), []string{
			"add route fd98::/108 on eth0",
			"add route fd01:0:0:2::/64 via fd77::12 on eth0",
		})},
		{"no pod yet", catalog.HostGateway, func(_ *Config, s *state) { s.bridge, s.podLinks, s.ipv6.set = nil, nil, nil },
			append([]string{"create coven-pods"}, prepare(BridgeName)...)},
		{"peer without an address", catalog.HostGateway, func(c *Config, _ *state) { c.Peers[0].Address6 = netip.Addr{} }, nil},
		{"peer that claims an outside address", catalog.VXLAN, func(c *Config, _ *state) { c.Peers[0].Address6 = addr("2001:db8::53") }, []string{
			"remove fd77::12 from the nftables set nodes",
			"remove route fd77::12/128 via " + hop + " on coven-vxlan in table 1670",
		}},
		{"own address missing", catalog.VXLAN, func(_ *Config, s *state) { s.ipv6.hasAddress = false }, []string{"replace route fd98::/108 on coven-vxlan"}},
		{"lost", catalog.HostGateway, func(c *Config, _ *state) { *c = testConfig(c.Backend) }, []string{
			"delete nftables table ip6 coven-pods",
			"remove route fd98::/108 on eth0",
			"remove route fd01:0:0:2::/64 via fd77::12 on eth0",
		}},
	} {
		t.Run(test.name+" "+string(test.backend), func(t *testing.T) {
			c := dualConfig(test.backend)
			have := settled(c)
			test.edit(&c, &have)
			if diff := cmp.Diff(test.want, whats(system.decide(c, have))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBadIPv6PeerKeepsItsIPv4Route(t *testing.T) {
	for want, edit := range map[string]func(*Peer){
		"is not on the link of eth0": func(p *Peer) { p.Address6 = addr("fd78::12") },
		"address of another node":    func(p *Peer) { p.Address6 = addr("fd77::11") },
		"not part of the pod range":  func(p *Peer) { p.Subnet6 = prefix("::/0") },
	} {
		c := dualConfig(catalog.HostGateway)
		have := settled(c)
		edit(&c.Peers[0])
		changes := system.decide(c, have)
		if all := fmt.Sprint(whats(changes)); len(changes) == 0 || strings.Contains(all, "10.1.2.0") {
			t.Fatalf("with peer %v the plan is %s", c.Peers[0], all)
		}
		if err := changes[len(changes)-1].Do(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheTunnelCarriesNoDisputedAddress(t *testing.T) {
	for name, test := range map[string]struct {
		claimant netip.Addr
		carried  bool
	}{
		"another machine":          {addr("10.77.0.13"), false},
		"the machine's next grant": {addr("10.77.0.12"), true},
	} {
		c := dualConfig(catalog.VXLAN)
		holder := c.Peers[0]
		c.Peers = append(c.Peers, Peer{Subnet: prefix("10.1.0.0/24"), Address: test.claimant, Subnet6: prefix("fd01::/64"), Address6: holder.Address6})
		want := desiredState(c, settled(dualConfig(catalog.VXLAN)))
		routed := func(to netip.Prefix) bool {
			return slices.ContainsFunc(want.routes, func(r route) bool { return r.to == to })
		}
		if routed(single(holder.Address6)) != test.carried || slices.Contains(want.nodes, holder.Address6) != test.carried || !routed(holder.Subnet6) {
			t.Errorf("with a claim by %s, the routes are %v and the nodes %v", name, want.routes, want.nodes)
		}
	}
}

// A change to these would have a refresh rewrite the table of every node.
func TestTheRulesOfAnIPv4Cluster(t *testing.T) {
	var got []string
	for _, c := range chains(testConfig(catalog.HostGateway), "eth0") {
		got = append(got, c.rules...)
	}
	if diff := cmp.Diff([]string{
		`iifname "coven-pods" ip daddr 127.0.0.0/8 drop`,
		`iifname "coven-pods" ct direction original ip daddr != 10.1.0.0/16 meta mark set meta mark or 0x1000`,
		"ip daddr 10.152.183.0/24 drop",
		"ip daddr 10.1.0.0/16 return",
		"ip daddr 10.152.183.0/24 return",
		"ip daddr @nodes return",
		"ip daddr { 224.0.0.0/4, 255.255.255.255 } return",
		"ip saddr 10.1.1.0/24 masquerade fully-random",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyStableAddressesSuitANode(t *testing.T) {
	var list []netlink.Addr
	for address, flags := range map[string]int{
		"fe80::1/64":     unix.IFA_F_PERMANENT,
		"2001:db8::1/64": unix.IFA_F_TEMPORARY,
		"2001:db8::2/64": unix.IFA_F_PERMANENT | unix.IFA_F_TENTATIVE,
		"2001:db8::3/64": unix.IFA_F_PERMANENT | unix.IFA_F_TENTATIVE | unix.IFA_F_DADFAILED,
		"2001:db8::4/64": unix.IFA_F_DEPRECATED,
		"2001:db8::5/64": 0,
		"fd77::1/128":    unix.IFA_F_PERMANENT,
		"fd77::9/64":     unix.IFA_F_PERMANENT,
		"fd77::8/64":     unix.IFA_F_PERMANENT,
	} {
		list = append(list, netlink.Addr{IPNet: toIPNet(prefix(address)), Flags: flags})
	}
	found := rankAddresses6("eth0", list)
	if got := fmt.Sprint(found.Stable); got != "[fd77::8 fd77::9 fd77::1 2001:db8::5]" || len(found.Held) != 7 {
		t.Errorf("got %+v", found)
	}
}

func TestLastAddress(t *testing.T) {
	for network, want := range map[string]string{"10.1.2.0/24": "10.1.2.255", "10.1.2.64/26": "10.1.2.127", "10.1.4.0/22": "10.1.7.255", "fd01::/108": "fd01::f:ffff"} {
		if got := lastAddress(prefix(network)); got != addr(want) {
			t.Errorf("%s: got %s, want %s", network, got, want)
		}
	}
}
