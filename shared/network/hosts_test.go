//go:build cluster

package network

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"coven/shared/catalog"
	"coven/test/debian13"
)

func TestTunnelTakesPacketsOnlyFromPeers(t *testing.T) {
	l := newLab(t, catalog.VXLAN, 2)
	pods := l.start()
	n, peer := l.nodes[0], l.nodes[1]
	// The node has a second link, and like most hosts does not check the paths of sources.
	second := addr("10.78.0.11")
	l.outside.run("ip link add side up type veth peer name eth2 netns %s", n.path)
	l.outside.run("ip address add 10.78.0.1/24 dev side")
	n.run("ip link set eth2 up")
	n.run("ip address add %s/24 dev eth2", second)
	for _, link := range []string{"all", "eth1", "eth2"} {
		n.do(sysctl{"net.ipv4.conf." + link + ".rp_filter", "0"}.setHere(t))
	}
	var inbox net.PacketConn
	pods[0].do(func() (err error) { inbox, err = net.ListenPacket("udp4", ":9"); return err })
	defer inbox.Close()
	// arrives sends a packet to the pod, through a tunnel from the machine outside.
	arrives := func(from, to netip.Addr, link string) bool {
		l.outside.run("ip link add stranger up type vxlan id %d dstport %d local %s remote %s dev %s", vni, catalog.VXLANPort, from, to, link)
		defer l.outside.run("ip link del stranger")
		l.outside.run("ip address add 10.1.2.99/32 dev stranger")
		l.outside.run("ip route add %s dev stranger", pods[0].address)
		l.outside.run("ip neighbour add %s lladdr %s dev stranger", pods[0].address, tunnelMAC(n.config.Subnet))
		l.outside.do(func() error {
			c, err := net.Dial("udp4", netip.AddrPortFrom(pods[0].address, 9).String())
			if err != nil {
				return err
			}
			defer c.Close()
			_, err = c.Write([]byte("hello"))
			return err
		})
		must(t, inbox.SetReadDeadline(time.Now().Add(time.Second)))
		_, _, err := inbox.ReadFrom(make([]byte, 16))
		return err == nil
	}
	expect := func(want bool) {
		t.Helper()
		if arrives(outsideAddress, n.config.Address, "switch") != want {
			t.Errorf("from a stranger on the cluster network: want arrival %t", want)
		}
		if arrives(addr("10.78.0.1"), second, "side") != want {
			t.Errorf("from a stranger on the second link: want arrival %t", want)
		}
		l.outside.run("ip address add %s/32 dev side", peer.config.Address)
		defer l.outside.run("ip address del %s/32 dev side", peer.config.Address)
		l.outside.run("ip neighbour replace %s lladdr %s dev side", n.config.Address, n.hardwareAddress("eth2"))
		l.outside.run("ip route add %s dev side", n.config.Address)
		defer l.outside.run("ip route del %s dev side", n.config.Address)
		if arrives(peer.config.Address, n.config.Address, "side") != want {
			t.Errorf("from a peer's address on the second link: want arrival %t", want)
		}
	}
	expect(false)
	pods[1].expect(pods[0].address, serverPort, pods[1].address)
	// This shows that the rules are what stopped them.
	n.run("nft flush chain ip %s tunnel-peers", tableName)
	expect(true)
}

func (n *namespace) hardwareAddress(link string) (address net.HardwareAddr) {
	n.do(func() error {
		i, err := net.InterfaceByName(link)
		if err == nil {
			address = i.HardwareAddr
		}
		return err
	})
	return address
}

func TestHostPortsComeBackAfterAFlush(t *testing.T) {
	l := newLab(t, catalog.VXLAN, 1)
	n, pod := l.nodes[0], l.start()[0]
	plain, stopped := n.startPod(nil), n.startPod(hostPort(testHostPort+1))
	restore := func() []string {
		return n.apply(func(ctx context.Context) ([]Change, error) { return n.planHostPorts(ctx, running(pod.id, plain.id)) })
	}
	if done := restore(); len(done) > 0 {
		t.Errorf("with all rules there, a pass did %q", done)
	}
	for _, damage := range []string{"nft flush ruleset", "nft flush table ip " + portmapTable} {
		n.run("%s", damage)
		n.converge()
		if done, want := restore(), []string{"restore the host ports of sandbox " + pod.id[:12]}; !slices.Equal(done, want) {
			t.Errorf("after %q a pass did %q, want %q and nothing for %.12s", damage, done, want, stopped.id)
		}
		l.outside.expect(n.config.Address, testHostPort, outsideAddress)
	}
}

func TestAFirewallThatKeepsPodsOutIsFound(t *testing.T) {
	n := newLab(t, catalog.VXLAN, 1).nodes[0]
	for _, c := range []struct {
		rule string
		want uint16
	}{
		{"nft add table inet fw ; add chain inet fw input { type filter hook input priority 0 ; }", 0},
		{"nft add chain inet fw input { policy drop ; } ; add rule inet fw input ip saddr 10.77.0.0/24 accept", 6443},
		{"nft add rule inet fw input tcp dport 6443 accept ; add rule inet fw input reject with tcp reset", 10250},
		{"nft insert rule inet fw input ip saddr 10.1.0.0/16 accept", 0},
	} {
		n.run("%s", c.rule)
		before := n.snapshot()
		n.do(func() error {
			got, err := BlockedForPods(t.Context(), n.config.PodRanges[0], n.config.Address, []uint16{6443, 10250})
			if got != c.want {
				t.Errorf("after %q port %d is blocked, want %d", c.rule, got, c.want)
			}
			return err
		})
		if after := n.snapshot(); after != before {
			t.Errorf("the probe left traces:\n%s", after)
		}
	}
}

func TestAnOlderNftReadsWhatANewerOneWrote(t *testing.T) {
	root, err := debian13.Nft(t.Context())
	must(t, err)
	loaders, err := filepath.Glob(root + "/usr/lib/*/ld-linux*")
	if len(loaders) == 0 {
		t.Fatalf("%s has no loader: %v", root, err)
	}
	bin, path := t.TempDir(), os.Getenv("PATH")
	script := fmt.Sprintf("#!/bin/sh\nexec %q --library-path %q %q \"$@\"\n", loaders[0], filepath.Dir(loaders[0]), root+"/usr/sbin/nft")
	must(t, os.WriteFile(bin+"/nft", []byte(script), 0o700))
	l := newLab(t, catalog.VXLAN, 2)
	t.Setenv("PATH", bin+":"+path)
	pods := l.start()
	t.Setenv("PATH", path)
	l.nodes[0].run("nft add table ip kube-proxy ; add set ip kube-proxy s { type ipv4_addr ; } ; add element ip kube-proxy s { 10.0.0.1 }")
	l.nodes[0].run("nft list ruleset")
	l.expectTraffic(pods)
}

func TestServiceRulesOfEitherModeAreSeen(t *testing.T) {
	n := newNamespace(t)
	for _, c := range []struct {
		command string
		want    bool
	}{
		{"nft flush ruleset", false},
		{"iptables-nft -t nat -N KUBE-POSTROUTING", false},
		{"iptables-nft -t nat -A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN", false},
		{"iptables-nft -t nat -A KUBE-POSTROUTING -j MARK --xor-mark 0x4000", false},
		{"iptables-nft -t nat -A KUBE-POSTROUTING -m comment --comment services -j MASQUERADE --random-fully", false},
		{"iptables-nft -N KUBE-FORWARD", false},
		{"iptables-nft -A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP", true},
		{"iptables-nft -t nat -F", false},
		{"nft add table ip kube-proxy ; add chain ip kube-proxy services ; add rule ip kube-proxy services counter", false},
		{"nft add chain ip kube-proxy nat-output ; add rule ip kube-proxy nat-output jump services", false},
		{"nft add chain ip kube-proxy nat-prerouting ; add rule ip kube-proxy nat-prerouting jump services", true},
		{"nft flush table ip kube-proxy", false},
	} {
		n.run("%s", c.command)
		n.do(func() error {
			got, err := HasServiceRules(false)
			if got != c.want {
				t.Errorf("after %q: got %t", c.command, got)
			}
			return err
		})
	}
}
