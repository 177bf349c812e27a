//go:build cluster

package provider

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"coven/cli/provider"
	"coven/shared/spec"
)

// The stand-in internet has addresses that are reserved for documentation.
const (
	uplinkAddress    = "198.51.100.2"
	internetAddress  = "198.51.100.1"
	uplinkAddress6   = "2001:db8::2"
	internetAddress6 = "2001:db8::1"
	uplinkMTU        = 1400
)

func fetch(address string) string { return "curl -sS --max-time 5 http://" + address }

// serve answers each request with the address it came from.
func serve(t *testing.T, listener net.Listener) {
	server := &http.Server{ReadHeaderTimeout: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, netip.MustParseAddrPort(r.RemoteAddr).Addr())
	})}
	ended := make(chan error)
	go func() { ended <- server.Serve(listener) }()
	t.Cleanup(func() {
		must(t, server.Close())
		<-ended
	})
}

func serveOnGateway(t *testing.T, m *model) string {
	gateway, err := m.Gateway()
	must(t, err)
	listener, err := net.Listen("tcp4", ":0")
	must(t, err)
	serve(t, listener)
	return netip.AddrPortFrom(gateway, netip.MustParseAddrPort(listener.Addr().String()).Port()).String()
}

// listenOn opens port 80 of a machine, and returns its address.
func listenOn(t *testing.T, m *model, i int) string {
	m.sh(t, m.machines[i].ID, `systemd-run -q --socket-property=ListenStream=0.0.0.0:80 sleep infinity`)
	return m.machines[i].Address.String()
}

// reaches reports whether a machine can connect to an address and port.
func (m *model) reaches(t *testing.T, id, address string) bool {
	t.Helper()
	host, port, ok := strings.Cut(address, ":")
	if !ok {
		port = "80"
	}
	_, err := m.try(t.Context(), id, fmt.Sprintf("timeout 1.5 bash -c ': </dev/tcp/%s/%s'", host, port))
	if _, exited := errors.AsType[*provider.ExitError](err); !exited {
		must(t, err)
	}
	return err == nil
}

func hostReaches(address string) bool {
	conn, err := net.DialTimeout("tcp", address+":80", time.Second)
	return err == nil && conn.Close() == nil
}

// makeInternet gives the sandbox a default route to a namespace with a web
// server. That namespace routes everything back, so only the provider's rules
// stand between it and a machine.
func makeInternet(t *testing.T) {
	var internet netns.NsHandle
	var listener net.Listener
	runtime.LockOSThread()
	home, err := netns.Get()
	must(t, err)
	if internet, err = netns.New(); err == nil {
		listener, err = net.Listen("tcp", ":80")
	}
	must(t, errors.Join(err, netns.Set(home), home.Close()))
	runtime.UnlockOSThread()
	t.Cleanup(func() { must(t, internet.Close()) })
	serve(t, listener)

	uplink := netlink.NewVeth(netlink.LinkAttrs{Name: "uplink", MTU: uplinkMTU})
	uplink.PeerName, uplink.PeerNamespace = "eth0", netlink.NsFd(internet)
	must(t, netlink.LinkAdd(uplink))
	t.Cleanup(func() { must(t, netlink.LinkDel(uplink)) })
	there := []string{"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), int(internet))}
	for _, end := range []struct {
		prefix          []string
		link, own, peer string
		own6, peer6     string
	}{{nil, "uplink", uplinkAddress, internetAddress, uplinkAddress6, internetAddress6}, {there, "eth0", internetAddress, uplinkAddress, internetAddress6, uplinkAddress6}} {
		onHost(t, append(end.prefix, "ip", "address", "add", end.own+"/24", "dev", end.link)...)
		onHost(t, append(end.prefix, "ip", "link", "set", end.link, "up")...)
		onHost(t, append(end.prefix, "ip", "route", "add", "default", "via", end.peer)...)
		onHost(t, append(end.prefix, "ip", "address", "add", end.own6+"/64", "dev", end.link, "nodad")...)
		onHost(t, append(end.prefix, "ip", "route", "add", "default", "via", end.peer6)...)
	}
}

// dropByDefault makes the chains that Docker and ufw leave in nftables.
func dropByDefault(t *testing.T) {
	onHost(t, "nft", `table ip filter {
		chain FORWARD { type filter hook forward priority 0; policy drop; }
		chain INPUT { type filter hook input priority 0; policy drop; ct state established,related accept; }
	}
	table ip6 filter {
		chain FORWARD { type filter hook forward priority 0; policy drop; }
	}`)
	before := onHost(t, "nft", "list", "ruleset")
	t.Cleanup(func() {
		if after := onHost(t, "nft", "list", "ruleset"); after != before {
			t.Errorf("the rules were\n%s\nand are now\n%s", before, after)
		}
		onHost(t, "nft", "delete", "table", "ip", "filter")
		onHost(t, "nft", "delete", "table", "ip6", "filter")
	})
}

func TestNetwork(t *testing.T) {
	makeInternet(t)
	dropByDefault(t)
	online, other, offline := newModel(t, false, 2), newModel(t, false, 1), newModel(t, true, 1)
	first, second := listenOn(t, online, 0), listenOn(t, online, 1)
	inOther, inOffline := listenOn(t, other, 0), listenOn(t, offline, 0)

	t.Run("NAT", func(t *testing.T) {
		online.expect(t, "0", fetch(internetAddress), uplinkAddress)
		online.expect(t, "0", "cat /sys/class/net/eth0/mtu", fmt.Sprint(uplinkMTU))
		online.sh(t, "0", "grep nameserver /etc/resolv.conf; ! grep ' 127\\.' /etc/resolv.conf")
	})
	t.Run("offline", func(t *testing.T) {
		if offline.reaches(t, "0", internetAddress) {
			t.Error("an offline machine got out")
		}
		offline.expect(t, "0", fetch(serveOnGateway(t, offline)), inOffline)
		offline.sh(t, "0", "ip route | grep ^default")
	})
	t.Run("models are apart", func(t *testing.T) {
		for _, address := range []string{first, inOther, inOffline} {
			if !hostReaches(address) {
				t.Errorf("the host cannot reach %s", address)
			}
		}
		if online.reaches(t, "0", inOther) || online.reaches(t, "0", inOffline) || offline.reaches(t, "0", first) {
			t.Error("one model reached another")
		}
	})
	t.Run("pod addresses", func(t *testing.T) {
		const route = "ip address add %s/32 dev lo; ip route add %s/32 via %s src %[1]s"
		online.sh(t, "0", fmt.Sprintf(route, "203.0.113.1", "203.0.113.2", second))
		online.sh(t, "1", fmt.Sprintf(route, "203.0.113.2", "203.0.113.1", first))
		if !online.reaches(t, "0", "203.0.113.2") {
			t.Error("frames with pod addresses do not pass")
		}
	})
	t.Run("isolate", func(t *testing.T) {
		gateway := serveOnGateway(t, online)
		must(t, online.Act(t.Context(), "0", provider.Isolate))
		online.expect(t, "0", "cat /sys/class/net/eth0/operstate", "up")
		if online.reaches(t, "0", second) || online.reaches(t, "1", first) || online.reaches(t, "0", gateway) || hostReaches(first) {
			t.Error("an isolated machine has a connection")
		}
		must(t, errors.Join(online.Act(t.Context(), "0", provider.Kill), online.Act(t.Context(), "0", provider.Start)))
		if online.reaches(t, "0", second) {
			t.Error("a restart ended the isolation")
		}
		must(t, online.Act(t.Context(), "0", provider.Heal))
		eventually(t, "the machine is healed", func() bool { return online.reaches(t, "0", second) && online.reaches(t, "0", gateway) })
	})
	t.Run("IPv6", func(t *testing.T) { gainIPv6(t, online, other, offline) })
	t.Run("destroying one leaves the other", func(t *testing.T) {
		online.destroy(t)
		other.expect(t, "0", fetch(internetAddress), uplinkAddress)
	})
}

// gainIPv6 gives IPv6 to models whose machines are running.
func gainIPv6(t *testing.T, online, other, offline *model) {
	const (
		address    = `ip -6 -brief address show dev eth0 scope global | sed -E 's|.* (.*)/64.*|\1|'`
		forwarding = "/proc/sys/net/ipv6/conf/all/forwarding"
	)
	// Nothing listens on the port, so a refusal shows that the machine was reached.
	refuses := func(from *model, to string) bool {
		out, _ := from.try(t.Context(), "0", "timeout 1.5 bash -c ': </dev/tcp/"+to+"/9' 2>&1 || true")
		return strings.Contains(out, "refused")
	}
	addressOf := func(m *model, id string) string {
		out, err := m.try(t.Context(), id, address)
		must(t, err)
		return netip.MustParseAddr(out).String()
	}
	online.expect(t, "0", address, "")

	before := onHost(t, "cat", forwarding)
	must(t, offline.SupplyIPv6(t.Context(), spec.Cluster{}))
	if onHost(t, "cat", forwarding) != before {
		t.Error("an offline model changed the host's forwarding")
	}
	offline.sh(t, "0", fetch("["+internetAddress6+"]")+" 2>&1 | grep -q 'curl: (7)'")

	for _, m := range []*model{online, online, other} {
		must(t, m.SupplyIPv6(t.Context(), spec.Cluster{}))
	}
	online.expect(t, "0", fetch("["+internetAddress6+"]"), uplinkAddress6)
	second := addressOf(online, "1")
	must(t, errors.Join(online.Act(t.Context(), "1", provider.Kill), online.Act(t.Context(), "1", provider.Start)))
	online.expect(t, "1", address, second)
	if !refuses(online, second) {
		t.Error("the machines of a model do not reach each other")
	}
	if refuses(online, addressOf(other, "0")) || refuses(online, addressOf(offline, "0")) {
		t.Error("one model reached another")
	}
}
