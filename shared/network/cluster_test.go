//go:build cluster

package network

import (
	"context"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"coven/shared/catalog"
	"coven/shared/spec"
)

const testHostPort = 8000

func eachBackend(t *testing.T, test func(*testing.T, catalog.Backend)) {
	for _, backend := range []catalog.Backend{catalog.VXLAN, catalog.HostGateway} {
		t.Run(string(backend), func(t *testing.T) { test(t, backend) })
	}
}

// start gives every node its network and a pod with a host port.
func (l *lab) start() []labPod {
	var pods []labPod
	for _, n := range l.nodes {
		n.converge()
		pods = append(pods, n.startPod(hostPort(testHostPort)))
	}
	return pods
}

// expectTraffic tests every path, and the source address at its end.
func (l *lab) expectTraffic(pods []labPod) {
	l.outside.t.Helper()
	for i, from := range l.nodes {
		pods[i].expect(outsideAddress, serverPort, from.config.Address)
		l.outside.expect(from.config.Address, testHostPort, outsideAddress)
		for j, to := range l.nodes {
			pods[i].expect(to.config.Address, serverPort, pods[i].address)
			if i == j {
				from.expect(pods[j].address, serverPort, from.config.Subnet.Addr().Next())
				continue
			}
			pods[i].expect(pods[j].address, serverPort, pods[i].address)
			pods[i].expect(to.config.Address, testHostPort, pods[i].address)
			from.expect(to.config.Address, testHostPort, from.config.Address)
			if from.config.Backend == catalog.VXLAN {
				from.expect(pods[j].address, serverPort, tunnelAddress(from.config.Subnet))
			} else {
				from.expect(pods[j].address, serverPort, from.config.Address)
			}
		}
	}
}

func TestTraffic(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend catalog.Backend) {
		l := newLab(t, backend, 3)
		pods := l.start()
		n := l.nodes[0]
		must(t, n.validate(t.Context(), n.currentConflist()))
		if want := map[catalog.Backend]int{catalog.VXLAN: 1350, catalog.HostGateway: 1400}[backend]; n.config.MTU != want {
			t.Errorf("the pod MTU is %d, want %d", n.config.MTU, want)
		}
		l.expectTraffic(pods)
		n.expect(addr("127.0.0.1"), testHostPort, n.config.Subnet.Addr().Next())
		second := n.startPod(nil)
		second.expect(pods[0].address, serverPort, second.address)

		// These rules stand in for kube-proxy: a Service whose endpoint is another node.
		service := n.config.ServiceRanges[0].Addr().Next()
		n.run("ip route del default")
		early := make(chan error, 1)
		go func() {
			early <- second.try(func() error {
				c, err := net.DialTimeout("tcp4", netip.AddrPortFrom(service, serverPort).String(), 20*time.Second)
				if err != nil {
					return err
				}
				return c.Close()
			})
		}()
		time.Sleep(200 * time.Millisecond)
		n.run("nft add table ip proxy")
		for _, hook := range []string{"prerouting", "output"} {
			n.run("nft add chain ip proxy %s { type nat hook %[1]s priority -100 ; }", hook)
			n.run("nft add rule ip proxy %s ip daddr %s dnat to %s", hook, service, l.nodes[1].config.Address)
		}
		if err := <-early; err != nil {
			t.Errorf("a call that began before the Service had rules: %v", err)
		}
		n.expect(service, serverPort, n.config.Address)
		second.expect(service, serverPort, second.address)

		start := time.Now()
		if done := n.converge(); len(done) > 0 {
			t.Errorf("running pods made a pass do %q", done)
		}
		t.Logf("two idle passes took %s", time.Since(start))
	})
}

func TestDriftIsRepaired(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend catalog.Backend) {
		l := newLab(t, backend, 2)
		pods := l.start()
		damage := []string{
			"ip route del 10.1.2.0/24",
			"ip route add 10.1.9.0/24 via 10.77.0.19 proto 167",
			"nft flush table ip coven-pods",
			"nft delete table ip coven-pods",
			"nft insert rule ip coven-pods masquerade-pods masquerade",
			"nft add table ip coven-pods { flags dormant ; }",
			"nft flush set ip coven-pods nodes",
			"nft add element ip coven-pods nodes { 10.77.0.1 }",
			"ip link set coven-pods mtu 1000",
		}
		if backend == catalog.VXLAN {
			damage = append(damage,
				"ip link del coven-vxlan",
				"ip link set coven-vxlan down",
				"ip link set coven-vxlan address 02:00:00:00:00:01",
				"ip -4 address flush dev coven-vxlan",
				"ip address add 10.9.9.9/24 dev coven-vxlan",
				"ip route replace 10.1.2.0/24 dev coven-vxlan",
				"ip route flush table 1670",
				"ip rule del priority 1670",
				"ip neighbour replace 10.1.2.0 lladdr 02:00:00:00:00:02 dev coven-vxlan",
				"bridge fdb replace 02:c0:0a:01:02:00 dev coven-vxlan dst 10.77.0.99")
		}
		for _, command := range damage {
			l.nodes[0].run("%s", command)
			if len(l.nodes[0].converge()) == 0 {
				t.Errorf("%q went unnoticed", command)
			}
			l.expectTraffic(pods)
		}
	})
}

func TestPeersComeAndGo(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend catalog.Backend) {
		l := newLab(t, backend, 2)
		pods := l.start()
		n, other := l.nodes[0], l.nodes[1]
		n.config.Peers, n.config.Keep = nil, []netip.Prefix{other.config.Subnet}
		if done := n.converge(); len(done) > 0 {
			t.Errorf("a silent peer made a pass do %q", done)
		}
		l.expectTraffic(pods)

		other.run("ip address del %s/24 dev eth1", other.config.Address)
		other.config.Address = addr("10.77.0.22")
		other.run("ip address add %s/24 dev eth1", other.config.Address)
		n.config.Peers = []Peer{newPeer(other.config.Subnet, other.config.Address)}
		n.converge()
		other.converge()
		l.expectTraffic(pods)

		n.config.Peers, n.config.Keep = nil, nil
		n.converge()
		if left := n.snapshot() + n.run("bridge fdb"); strings.Contains(left, "10.1.2.") || strings.Contains(left, "10.77.0.22") {
			t.Errorf("a removed peer left traces:\n%s", left)
		}
	})
}

func TestRunningPodsFollowTheMTUAndBackend(t *testing.T) {
	l := newLab(t, catalog.VXLAN, 2)
	pods := l.start()
	l.outside.run("nft delete table bridge cloud")
	for _, step := range []struct {
		backend catalog.Backend
		link    int
		want    string
	}{{catalog.VXLAN, 1300, "mtu 1250"}, {catalog.HostGateway, 1300, "mtu 1300"}, {catalog.VXLAN, 1400, "mtu 1350"}} {
		for i, n := range l.nodes {
			l.outside.run("ip link set port%d mtu %d", i+1, step.link)
			n.run("ip link set eth1 mtu %d", step.link)
			n.config.Backend = step.backend
			n.converge()
			if got := pods[i].run("ip link show eth0"); !strings.Contains(got, step.want) {
				t.Errorf("%+v: the pod has %s", step, got)
			}
		}
		l.expectTraffic(pods)
	}
}

func TestBackendNoneSetsOnlySysctls(t *testing.T) {
	n := newLab(t, catalog.NoBackend, 1).nodes[0]
	done := n.apply(func(ctx context.Context) ([]Change, error) {
		return n.plan(ctx, Config{Backend: catalog.NoBackend}, &n.listed)
	})
	if diff := cmp.Diff(whats([]Change{ipForward.set(), bridgeFilter.set()}), done); diff != "" {
		t.Error(diff)
	}
}

func TestGC(t *testing.T) {
	n := newLab(t, catalog.VXLAN, 1).nodes[0]
	n.converge()
	live, starting := n.startPod(nil), n.startPod(nil)
	rebooted, dead, torn := n.startPod(hostPort(testHostPort)), n.startPod(nil), n.startPod(nil)
	must(t, os.Remove(rebooted.path))
	// A power cut empties the files that were not yet on the disk.
	writeFile(t, filepath.Join(n.reservationDir(), torn.address.String()), "")
	writeFile(t, filepath.Join(n.state, "results", "coven-"+dead.id+"-eth0"), "")
	old := time.Now().Add(-time.Hour)
	for _, p := range []labPod{live, dead, torn} {
		must(t, os.Chtimes(filepath.Join(n.reservationDir(), p.address.String()), old, old))
	}

	conflist := n.currentConflist()
	n.apply(func(ctx context.Context) ([]Change, error) { return n.planGC(ctx, conflist, running(live.id)) })
	reservations, err := n.reservations()
	must(t, err)
	var kept []string
	for _, r := range reservations {
		kept = append(kept, r.sandbox)
	}
	if diff := cmp.Diff([]string{live.id, starting.id}, kept); diff != "" {
		t.Error(diff)
	}
	if rules := n.run("nft list ruleset"); strings.Contains(rules, rebooted.id) {
		t.Errorf("a lost sandbox keeps its host port:\n%s", rules)
	}
	live.expect(starting.address, serverPort, live.address)
}

func TestRemovalLetsTheMachineJoinAnotherCluster(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend catalog.Backend) {
		l := newLab(t, backend, 2)
		n := l.nodes[0]
		n.run("ip link add theirs type bridge")
		n.run("ip route add 192.0.2.0/24 via 10.77.0.1")
		n.run("ip rule add from 192.0.2.0/24 table 7")
		n.run("nft add table ip theirs")
		theirs := filepath.Join(n.ipamDir(), "theirs", "192.0.2.2")
		writeFile(t, theirs, "other\r\neth0")
		networks := func() (list []spec.Network) {
			n.do(func() (err error) { list, err = HostNetworks(t.Context()); return err })
			return list
		}
		before, networksBefore := n.snapshot(), networks()
		for _, want := range []spec.Network{
			{Prefix: prefix("10.77.0.0/24"), OnLink: true, What: "address 10.77.0.11/24 on eth1"},
			{Prefix: prefix("192.0.2.0/24"), What: "route 192.0.2.0/24 via 10.77.0.1 on eth1"},
		} {
			if !slices.Contains(networksBefore, want) {
				t.Errorf("%v lacks %v", networksBefore, want)
			}
		}

		l.start()
		n.startPod(shaped(t, hostPort(testHostPort+1)))
		if now := networks(); !slices.Equal(networksBefore, now) {
			t.Errorf("the pod network changed the host's networks from %v to %v", networksBefore, now)
		}
		n.apply(n.planRemoval)
		if diff := cmp.Diff(before, n.snapshot()); diff != "" {
			t.Error(diff)
		}
		var files []string
		must(t, filepath.WalkDir(filepath.Dir(n.conf), func(path string, d fs.DirEntry, err error) error {
			if err == nil && !d.IsDir() {
				files = append(files, path)
			}
			return err
		}))
		if diff := cmp.Diff([]string{theirs}, files); diff != "" {
			t.Error(diff)
		}

		l.nodes[1].apply(l.nodes[1].planRemoval)
		peers := []Peer{newPeer(prefix("10.2.1.0/24"), n.config.Address), newPeer(prefix("10.2.2.0/24"), l.nodes[1].config.Address)}
		for i, n := range l.nodes {
			n.config.PodRanges, n.config.Subnet, n.config.Peers = ranges("10.2.0.0/16"), peers[i].Subnet, peers
		}
		l.expectTraffic(l.start())
	})
}

func TestRemovalKeepsAnotherRuntimesHostPorts(t *testing.T) {
	l := newLab(t, catalog.VXLAN, 1)
	n, pod := l.nodes[0], l.start()[0]
	n.run("nft add rule ip cni_hostport hostports tcp dport 9 dnat to 192.0.2.2:9 comment theirs")
	n.apply(n.planRemoval)
	if rules := n.run("nft list ruleset"); strings.Contains(rules, pod.id) || !strings.Contains(rules, "theirs") {
		t.Errorf("after the removal the rules are:\n%s", rules)
	}
}
