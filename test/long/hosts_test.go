//go:build cluster

package long

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/cli/bundle"
	"coven/shared/agent/api"
	"coven/shared/gossip"
	"coven/shared/host"
	"coven/shared/ledger"
	h "coven/test/harness"
)

func TestHostsAsTheyCome(t *testing.T) {
	m := h.Deploy(t, small(t, "1", "1"))
	h.Step(t, "RangeThatCoversAnAddressIsRefused", m, refusesOverlap)
	h.Step(t, "GrantKeepsForALateStart", m, startsLate)
	h.Step(t, "MixedCaseNameJoinsDrainsAndLeaves", m, mixedCase)
	h.Step(t, "CloneIsRefused", m, refusesClone)
	h.Step(t, "HardRebootsLeakNoAddresses", m, reboots)
	h.Step(t, "MachineServesAnotherModelAfterRemoval", m, reusesMachine)
}

func refusesOverlap(t *testing.T, m *h.Model) {
	m.NewMachine(t, "100", "overlapping")
	m.Sh(t, "100", "ip address add 10.1.77.5/24 dev eth0")
	h.Contains(t, m.Fail(t, 1, "add-unit", "worker", "--to", "100"), "pod-cidr 10.1.0.0/16 overlaps", "10.1.77.")
	m.Sh(t, "100", "ip address del 10.1.77.5/24 dev eth0; ip route add 10.152.183.128/25 dev eth0")
	h.Contains(t, m.Fail(t, 1, "add-unit", "worker", "--to", "100"), "service-cidr 10.152.183.0/24 overlaps", "10.152.183.128/25")
	m.Sh(t, "100", "test ! -e /opt/coven; test ! -e /var/lib/coven")
	h.Equal(t, "workers", strings.Join(m.Units(t, "worker"), " "), "worker/0")
	m.Run(t, "machine", "remove", "100")
	// A node has routes of Coven's own into both ranges.
	h.Contains(t, m.Sh(t, "worker/0", "worker-agent phase preflight"), "nothing to change")
}

func added(t *testing.T, m *h.Model, app string, flags ...string) string {
	t.Helper()
	return strings.TrimPrefix(m.Run(t, append([]string{"add-unit", app}, flags...)...), "Added ")
}

func startsLate(t *testing.T, m *h.Model) {
	m.NewMachine(t, "101", "late")
	m.Sh(t, "101", `d=/etc/systemd/system/coven-worker.service.d; mkdir $d; printf '[Unit]\nConditionPathExists=/root/now\n' >$d/hold.conf`)
	late := added(t, m, "worker", "--to", "101", "--no-wait")
	// Nothing in a grant expires, so what ages it is change: by its start, the one
	// master that it knows of is gone.
	m.Run(t, "add-unit", "master")
	m.Run(t, "remove-unit", "master/0", "--no-prompt")
	m.Sh(t, "101", "touch /root/now; systemctl start coven-worker")
	m.Settle(t)
	h.Equal(t, "nodes", m.Nodes(t), "late master-1 worker-0")
	m.Run(t, "remove-unit", late, "--no-prompt")
}

func mixedCase(t *testing.T, m *h.Model) {
	m.NewMachine(t, "102", "worker-a")
	m.Sh(t, "102", "hostname Worker-A")
	unit := added(t, m, "worker", "--to", "102")
	h.Equal(t, "nodes", m.Nodes(t), "master-1 worker-0 worker-a")
	m.Pod(t, "drained", "worker-a")
	m.Run(t, "run", unit, "pause", "force=true")
	h.Equal(t, "pods", m.Kubectl(t, "get", "pods", "-o", "name"), "")
	m.Run(t, "remove-unit", unit, "--no-prompt")
	h.Equal(t, "nodes", m.Nodes(t), "master-1 worker-0")
}

// pipe sends one command's output to a program on a machine.
func pipe(t *testing.T, m *h.Model, from *exec.Cmd, machine string, args ...string) {
	t.Helper()
	out, err := from.StdoutPipe()
	h.Must(t, err)
	h.Must(t, from.Start())
	h.Must(t, m.Try(out, h.Exec(machine, args...)...).Err())
	h.Must(t, from.Wait())
}

func refusesClone(t *testing.T, m *h.Model) {
	m.Pod(t, "undisturbed", "worker-0")
	before, address := m.Containers(t, "worker/0"), m.Unit(t, "worker/0").Address.String()
	clone := m.NewMachine(t, "103", "worker-0")
	pipe(t, m, m.Command(t.Context(), h.Exec("worker/0", "tar", "-C", "/", "-c", "opt", "etc/systemd/system", "etc/kubernetes", "etc/coven",
		"etc/containerd", "etc/cni", "var/lib/coven", "var/lib/kubelet/config.yaml", "var/lib/kubelet/pki")...), "103", "tar", "-C", "/", "-x")
	m.Run(t, "machine", "stop", "103")
	m.Run(t, "machine", "start", "103")

	h.Eventually(t, func() error {
		return h.Has(m.Sh(t, "103", "systemctl show -p StatusText coven-worker"), "blocked", "worker/0 is granted at "+address)
	})
	h.Eventually(t, func() error { return h.Has(m.Run(t, "status"), "a machine at "+clone.Address.String()+" has its key") })
	h.Throughout(t, 15*time.Second, func() error {
		got := m.Kubectl(t, "get", "node", "worker-0", "-o", `jsonpath={.status.addresses[?(@.type=="InternalIP")].address}`)
		return h.Is("the original", got+" "+m.Unit(t, "worker/0").Workload.Current+" "+m.TrySh("103", "pgrep -x kubelet").Stdout, address+" active ")
	})
	h.Equal(t, "the original's containers", m.Containers(t, "worker/0"), before)
	m.Run(t, "machine", "remove", "103")
}

func reboots(t *testing.T, m *h.Model) {
	for i := range 3 {
		m.Pod(t, fmt.Sprint("survivor-", i), "worker-0")
	}
	// As on a real boot, the sysctls are off before the agent starts.
	m.Sh(t, "worker/0", `d=/etc/systemd/system/coven-worker.service.d; mkdir -p $d
		printf '[Service]\nExecStartPre=sysctl net.ipv4.ip_forward=0 net.bridge.bridge-nf-call-iptables=0\n' >$d/reset.conf`)
	for range 3 {
		m.Run(t, "machine", "kill", "worker/0")
		m.Run(t, "machine", "start", "worker/0")
		m.Settle(t)
		h.Eventually(t, func() error {
			live := m.Kubectl(t, "get", "pods", "-A", "--field-selector=spec.nodeName=worker-0", "-l", "!pod-template-generation", "-o", `jsonpath={range .items[*]}{.status.podIP} {end}`)
			if len(strings.Fields(live)) < 3 {
				return fmt.Errorf("the pods have only these addresses: %s", live)
			}
			// An address from before the boot is still in the API, and answers no one.
			for _, ip := range strings.Fields(live) {
				if err := m.TrySh("worker/0", "test -e /var/lib/cni/networks/coven/"+ip+"; curl -s -m 2 -o /dev/null http://"+ip+":8080").Err(); err != nil {
					return fmt.Errorf("pod at %s: %w", ip, err)
				}
			}
			return h.Is("reservations", m.Sh(t, "worker/0", "find /var/lib/cni/networks/coven -name '10.*' | wc -l"), fmt.Sprint(len(strings.Fields(live))))
		})
	}
	h.Equal(t, "sysctls", m.Sh(t, "worker/0", "sysctl -n net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables"), "1\n1")
	m.Sh(t, "worker/0", "rm -r /etc/systemd/system/coven-worker.service.d")
	m.Run(t, "run", "e2e/0", "test")
}

func reusesMachine(t *testing.T, m *h.Model) {
	machine := m.Unit(t, "worker/0")
	m.Sh(t, machine.Machine, `ip link add theirs type bridge; ip link set theirs up; ip route add 192.0.2.0/24 dev theirs; ip rule add from 192.0.2.0/24 table 7
		nft 'table ip theirs { chain c { counter; }; }'; iptables -N THEIRS; touch /opt/cni/bin/theirs /etc/cni/net.d/theirs.txt`)
	theirs := `ip route show dev theirs; ip rule | grep 'lookup 7'; nft list table ip theirs; iptables -S THEIRS; ls /opt/cni/bin/theirs /etc/cni/net.d/theirs.txt`
	before := m.Sh(t, machine.Machine, theirs)
	m.Run(t, "remove-unit", "worker/0", "--no-prompt", "--keep-machine")
	h.Equal(t, "what is left of Coven's", m.Sh(t, machine.Machine, `{ ip link; ip route show table all; nft list ruleset; ls /opt /var/lib /etc/systemd/system; cat /proc/mounts; ps -eo comm
		} | grep -E 'coven-|^coven$|kube|KUBE|containerd|10\.1\.' | grep -v ' / overlay' || true`), "")

	// A local machine belongs to its model's network, so the other model is founded
	// on it through the agent's own commands, as any front end does.
	pipe(t, m, exec.CommandContext(t.Context(), "tar", "-c", "-C", filepath.Join(h.Top, "bin"), "master-agent"), machine.Machine,
		"sh", "-ec", "mkdir -p /opt/coven/bin; tar -x -C /opt/coven/bin")
	pipe(t, m, exec.CommandContext(t.Context(), "tar", "-ch", "--hard-dereference", "-C", h.Payload.Dir, "."), machine.Machine,
		"sh", "-ec", `mkdir -p "$0"; tar -x --no-same-owner -C "$0"`, host.PayloadDir(h.Payload.ID))
	var id api.Identity
	h.Must(t, json.Unmarshal([]byte(m.Sh(t, machine.Machine, "master-agent identify")), &id))
	b, err := bundle.Read(h.File(t, "other.yaml", "applications: {master: {charm: coven-master, num_units: 1, options: {pod-cidr: 172.21.0.0/16}}}"))
	h.Must(t, err)
	b.Spec.Payload = h.Payload.ID
	_, key, err := ed25519.GenerateKey(nil)
	h.Must(t, err)
	first, err := ledger.New("other", b.Spec, ledger.Key{1}, []ledger.Enrolment{{Unit: "master/0", Key: id.Key, Machine: "0", Address: machine.Address, Node: id.Hostname}}, 1)
	h.Must(t, err)
	signed, err := first.Sign(key)
	h.Must(t, err)
	installation, err := json.Marshal(api.Installation{
		Unit: "master/0", ModelKey: ledger.KeyOf(key), ModelSeed: key.Seed(), GossipKey: make([]byte, gossip.KeyBytes), Ledger: signed,
	})
	h.Must(t, err)
	h.Must(t, m.Try(bytes.NewReader(installation), h.Exec(machine.Machine, "master-agent", "install")...).Err())
	h.Eventually(t, func() error {
		dns := m.TrySh(machine.Machine, "kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get pods -l k8s-app=kube-dns -o wide")
		return h.Has(dns.Output(), "1/1", " 172.21.0.")
	})
	h.Equal(t, "others' links, rules and files", m.Sh(t, machine.Machine, theirs), before)
}

// awkward gives a machine a small MTU, a loopback stub for a resolver, and a second
// interface that has the same address on every machine and holds the default route.
const awkward = `ip link set eth0 mtu 1400
	mkdir -p /run/systemd/resolve; cp /etc/resolv.conf /run/systemd/resolve/resolv.conf; echo 'nameserver 127.0.0.53' >/etc/resolv.conf
	ip link add nat0 type veth peer name nat1; ip link set nat0 up; ip link set nat1 up
	ip address add 10.0.2.15/24 dev nat0; ip route replace default via 10.0.2.2 dev nat0`

func TestAwkwardNetworks(t *testing.T) {
	m := h.Deploy(t, small(t, "1", "0"))
	m.Sh(t, "master/0", awkward)
	for machine, app := range map[string]string{"100": "master", "101": "worker"} {
		m.NewMachine(t, machine, "awkward-"+app)
		m.Sh(t, machine, awkward)
		m.Run(t, "add-unit", app, "--to", machine)
	}
	m.Settle(t)
	t.Run("ClusterNetworkCarriesEverything", func(t *testing.T) {
		listeners := m.Sh(t, "master/1", "ss -Hltun; cat /etc/kubernetes/manifests/*; bridge fdb")
		h.Contains(t, listeners, m.Unit(t, "master/1").Address.String()+":2380")
		if text := listeners + m.Kubectl(t, "get", "nodes,endpointslices", "-o", "wide"); strings.Contains(text, "10.0.2.15") {
			t.Errorf("the second interface's address is in use:\n%s", text)
		}
		// This carries 1 MiB between all nodes, and reads logs through each kubelet.
		m.Run(t, "run", "e2e/0", "test")
	})
	m.Pod(t, "probe", "awkward-worker")
	t.Run("PodMTUFollowsTheLink", func(t *testing.T) {
		h.Equal(t, "MTUs in pods", m.Sh(t, "101", `for n in /run/netns/cni-*; do nsenter --net=$n ip -o link show eth0; done | grep -o 'mtu [0-9]*' | sort -u`), "mtu 1350")
	})
	t.Run("ResolverDoesNotLoop", func(t *testing.T) {
		m.Kubectl(t, "-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-dns")
		m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")
		var resolvers string
		for _, unit := range []string{"master/0", "master/1", "worker/0"} {
			resolvers += m.Sh(t, unit, "for p in $(pgrep -x coredns); do cat /proc/$p/root/etc/resolv.conf; done") + "\n"
		}
		h.Equal(t, "servers in:\n"+resolvers, strings.Count(resolvers, "nameserver 10."), 2)
		h.Equal(t, "stubs in:\n"+resolvers, strings.Count(resolvers, "nameserver 127."), 0)
	})
}
