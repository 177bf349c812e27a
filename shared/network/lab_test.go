//go:build cluster

package network

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netns"

	"coven/shared/catalog"
	"coven/shared/payload/build"
)

func pluginDir(t *testing.T) string {
	cache, err := build.DefaultCache()
	must(t, err)
	payload, ok := (build.Variant{}).Cached(cache)
	if !ok {
		t.Fatal("cannot find the CNI plugins: no payload is built; run coven payload build")
	}
	return payload.Path("cni")
}

// namespace is a network namespace that no name on the host refers to.
type namespace struct {
	t      *testing.T
	handle netns.NsHandle
	path   string
}

// onThread runs f on a thread that ends with it, so that f may change its namespace.
func onThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

// The main thread never ends, and /proc/self stands for it, so no test may get it.
func init() { runtime.LockOSThread() }

func newNamespace(t *testing.T) *namespace {
	n := &namespace{t: t, path: filepath.Join(t.TempDir(), "netns")}
	if err := onThread(func() (err error) { n.handle, err = netns.New(); return err }); err != nil {
		t.Fatalf("cannot make a network namespace: %v; run the cluster tests as root", err)
	}
	t.Cleanup(func() { must(t, n.handle.Close()) })
	must(t, os.Symlink(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.handle), n.path))
	n.run("ip link set lo up")
	return n
}

func (n *namespace) try(f func() error) error {
	return onThread(func() error {
		if err := netns.Set(n.handle); err != nil {
			return err
		}
		return f()
	})
}

func (n *namespace) do(f func() error) {
	n.t.Helper()
	must(n.t, n.try(f))
}

func (n *namespace) run(format string, args ...any) string {
	n.t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	var out []byte
	err := n.try(func() (err error) {
		out, err = exec.CommandContext(n.t.Context(), words[0], words[1:]...).CombinedOutput()
		return err
	})
	if err != nil {
		n.t.Fatalf("%s: %v: %s", words, err, out)
	}
	return string(out)
}

const (
	serverPort = 8080
	replySize  = 1 << 20
)

// serve answers each connection with the caller's address and a large body.
func (n *namespace) serve() {
	var listener net.Listener
	n.do(func() (err error) { listener, err = net.Listen("tcp", fmt.Sprintf(":%d", serverPort)); return err })
	var group sync.WaitGroup
	group.Go(func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			// The caller reports a reply that breaks off.
			_ = c.SetDeadline(time.Now().Add(5 * time.Second))
			_, _ = fmt.Fprintf(c, "%s %s", c.RemoteAddr().(*net.TCPAddr).IP, strings.Repeat("x", replySize))
			_ = c.Close()
		}
	})
	n.t.Cleanup(func() {
		must(n.t, listener.Close())
		group.Wait()
	})
}

// expect calls a server, which must see the given source address.
func (n *namespace) expect(to netip.Addr, port uint16, source netip.Addr) {
	n.t.Helper()
	var reply []byte
	err := n.try(func() error {
		c, err := net.DialTimeout("tcp", netip.AddrPortFrom(to, port).String(), 5*time.Second)
		if err != nil {
			return err
		}
		if err = c.SetDeadline(time.Now().Add(5 * time.Second)); err == nil {
			reply, err = io.ReadAll(c)
		}
		return errors.Join(err, c.Close())
	})
	seen, body, _ := strings.Cut(string(reply), " ")
	if err != nil || seen != source.String() || len(body) != replySize {
		n.t.Fatalf("calling %s:%d: seen as %q, want %s; got %d bytes; error %v", to, port, seen, source, len(body), err)
	}
}

// lab is nodes on a switch with an MTU of 1400. The switch is also a machine outside
// the cluster, and like a cloud it drops packets that do not come from a node's address.
type lab struct {
	outside *namespace
	nodes   []*labNode
}

var outsideAddress = addr("10.77.0.1")

type labNode struct {
	*namespace
	paths
	listed tableCache
	config Config
}

func newLab(t *testing.T, backend catalog.Backend, size int) *lab {
	l := &lab{outside: newNamespace(t)}
	l.outside.run("ip link add switch up type bridge")
	l.outside.run("ip address add %s/24 dev switch", outsideAddress)
	if backend == catalog.VXLAN {
		l.outside.run("nft add table bridge cloud ; add chain bridge cloud forward { type filter hook forward priority 0 ; } ;" +
			" add rule bridge cloud forward ip saddr != 10.77.0.0/24 drop")
	}
	l.outside.serve()
	bin := pluginDir(t)
	var peers []Peer
	for i := 1; i <= size; i++ {
		n := &labNode{namespace: newNamespace(t), paths: tempPaths(t, bin), config: testConfig(backend)}
		n.config.Subnet, n.config.Address = prefix(fmt.Sprintf("10.1.%d.0/24", i)), addr(fmt.Sprintf("10.77.0.1%d", i))
		l.outside.run("ip link add port%d mtu 1400 master switch up type veth peer name eth1 mtu 1400 netns %s", i, n.path)
		n.run("ip link set eth1 up")
		n.run("ip address add %s/24 dev eth1", n.config.Address)
		// The default route leads nowhere, from the same address on every node.
		n.run("ip link add eth0 up type veth peer name nowhere")
		n.run("ip link set nowhere up")
		n.run("ip address add 10.0.2.15/24 dev eth0")
		n.run("ip route add default via 10.0.2.2")
		n.do(sysctl{"net.ipv4.conf.all.rp_filter", "1"}.setHere(t))
		n.do(sysctl{ipForward.name, "0"}.setHere(t))
		n.do(sysctl{bridgeFilter.name, "0"}.setHere(t))
		n.serve()
		l.nodes, peers = append(l.nodes, n), append(peers, newPeer(n.config.Subnet, n.config.Address))
	}
	for _, n := range l.nodes {
		n.config.Peers = peers
	}
	return l
}

func (s sysctl) setHere(t *testing.T) func() error {
	return func() error { return s.set().Do(t.Context()) }
}

// apply runs a plan, which must leave nothing for a second one.
func (n *labNode) apply(plan func(context.Context) ([]Change, error)) (done []string) {
	n.t.Helper()
	ctx := n.t.Context()
	n.do(func() error {
		changes, err := plan(ctx)
		if err != nil {
			return err
		}
		for _, c := range changes {
			if err := c.Do(ctx); err != nil {
				return err
			}
		}
		done = whats(changes)
		if changes, err = plan(ctx); len(changes) > 0 {
			return fmt.Errorf("after %q a second pass wants %q", done, whats(changes))
		}
		return err
	})
	return done
}

// converge does what an agent does on a pass.
func (n *labNode) converge() []string {
	n.t.Helper()
	n.do(func() (err error) { n.config.MTU, err = PodMTU(n.config.Address, n.config.Backend); return err })
	must(n.t, os.WriteFile(n.conf, n.currentConflist(), 0o600))
	return n.apply(func(ctx context.Context) ([]Change, error) { return n.plan(ctx, n.config, &n.listed) })
}

func (n *labNode) currentConflist() []byte {
	conflist, err := n.conflist(n.config)
	must(n.t, err)
	return conflist
}

type labPod struct {
	*namespace
	id string
	// address6 is set if the node was dual stack when the pod started.
	address, address6 netip.Addr
}

// startPod does what the container runtime does. The capabilities are libcni's own type.
func (n *labNode) startPod(capabilities map[string]any) labPod {
	n.t.Helper()
	p := labPod{namespace: newNamespace(n.t)}
	p.id = fmt.Sprintf("%x", sha256.Sum256([]byte(p.path)))
	list, err := parseConflist(n.currentConflist())
	must(n.t, err)
	n.do(func() error {
		added, err := n.cni().AddNetworkList(n.t.Context(), list, &libcni.RuntimeConf{ContainerID: p.id, NetNS: p.path, IfName: "eth0", CapabilityArgs: capabilities})
		if err != nil {
			return err
		}
		result, err := current.GetResult(added)
		if err == nil {
			p.address = toAddr(result.IPs[0].Address.IP)
			if len(result.IPs) > 1 {
				p.address6 = toAddr(result.IPs[1].Address.IP)
			}
		}
		return err
	})
	p.serve()
	return p
}

func hostPort(port int) map[string]any {
	return map[string]any{"portMappings": []map[string]any{{"hostPort": port, "containerPort": serverPort, "protocol": "tcp"}}}
}

// shaped asks for a bandwidth limit, if the kernel can enforce one.
func shaped(t *testing.T, capabilities map[string]any) map[string]any {
	err := newNamespace(t).try(func() error {
		return errors.Join(
			exec.CommandContext(t.Context(), "ip", "link", "add", "probe", "type", "ifb").Run(),
			exec.CommandContext(t.Context(), "tc", "qdisc", "add", "dev", "lo", "root", "tbf", "rate", "1mbit", "burst", "9k", "limit", "9k").Run())
	})
	if err != nil {
		t.Logf("the pod has no bandwidth limit, as the kernel lacks ifb or tbf: %v", err)
		return capabilities
	}
	capabilities["bandwidth"] = map[string]int{"egressRate": 1e9, "egressBurst": 1e8}
	return capabilities
}

// snapshot is all of a node's network that a removal must put back.
func (n *labNode) snapshot() string {
	var links []string
	for line := range strings.Lines(n.run("ip -brief link")) {
		links = append(links, strings.Fields(line)[0])
	}
	return fmt.Sprint(links, n.run("ip -4 route show table all"), n.run("ip -4 rule"), n.run("ip -6 route show table all proto %d", protocol), n.run("ip -6 rule"), n.run("nft list ruleset"))
}
