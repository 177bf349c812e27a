//go:build cluster

package long

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	h "coven/test/harness"
)

func TestMastersUnderFaults(t *testing.T) {
	m := h.Deploy(t, small(t, "3", "1"))
	h.Step(t, "ComeBackFromAPowerCutInAnyOrder", m, powerCut)
	h.Step(t, "MajorityServesThroughALongPartition", m, longPartition)
	h.Step(t, "FounderThatLostItsEtcdDataRejoins", m, founderLosesData)
	h.Step(t, "AllCanBeReplacedTheWipedFounderFirst", m, replaceAll)
}

const threeMembers = "master-0 master-1 master-2"

func powerCut(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 200*time.Millisecond)
	w.Lap(t)
	m.Run(t, "machine", "kill", "--all")
	// The host's reboot takes the model's network and its balancer too.
	h.Must(t, rebootHost(t, m))
	for _, unit := range []string{"worker/0", "master/2"} {
		m.Run(t, "machine", "start", unit)
		h.Throughout(t, 30*time.Second, func() error {
			return h.Is(unit+" is active with no quorum", m.Unit(t, unit).Workload.Current == "active", false)
		})
	}
	m.Run(t, "machine", "start", "master/1")
	t.Log("with two masters: ", w.Lap(t))
	m.Run(t, "machine", "start", "master/0")
	m.Settle(t)
	w.Lap(t)
	h.Equal(t, "members", m.Etcd(t, "master/0").Names(), threeMembers)
	m.Run(t, "run", "e2e/0", "test")
}

func longPartition(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 200*time.Millisecond)
	cut := m.Leader(t)
	other := map[bool]string{true: "master/2", false: "master/1"}[cut == "master/1"]
	m.Run(t, "machine", "isolate", cut)
	m.AwaitMessage(t, cut, "lost")
	t.Log("as the leader is cut off: ", w.Lap(t))
	// The majority decides, and the minority must hear of it afterwards.
	m.Run(t, "remove-relation", "master", "e2e", "--no-prompt", "--no-wait")
	m.Run(t, "integrate", "master", "e2e", "--no-wait")
	h.Throughout(t, 125*time.Second, func() error { return h.Is("members", m.Etcd(t, other).Names(), threeMembers) })
	period := w.Lap(t)
	h.Equal(t, "failed writes among "+period.String(), period.Failed, 0)
	h.Contains(t, m.Sh(t, other, "ip route"), m.Kubectl(t, "get", "node", h.Node(cut), "-o", "jsonpath={.spec.podCIDR}"))

	m.Run(t, "machine", "heal", cut)
	healed := time.Now()
	m.Settle(t)
	t.Logf("settled %.0f s after the partition ended", time.Since(healed).Seconds())
	for _, unit := range m.Units(t, "master") {
		metrics := fmt.Sprintf("curl -fsS http://%s:7712/metrics", m.Unit(t, unit).Address)
		h.Eventually(t, func() error {
			return h.Has(m.Sh(t, unit, metrics), `coven_peers{state="alive"} 4`, "coven_applied_revision 3")
		})
	}
	w.Lap(t)
}

func founderLosesData(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 200*time.Millisecond)
	cluster, secrets := m.Etcd(t, "master/1").Header.Cluster, m.Secrets(t, "master/1")
	m.Run(t, "machine", "isolate", "master/0")
	wipe(t, m, "master/0", "/var/lib/etcd")
	h.Throughout(t, 30*time.Second, func() error {
		if e, err := m.TryEtcd("master/0"); err == nil {
			return fmt.Errorf("cut off and with no data, the founder runs an etcd of %s", e.Names())
		}
		return nil
	})
	h.Contains(t, m.Sh(t, "master/0", "systemctl show -p StatusText coven-master"), "waiting for the other masters' etcd")
	m.Run(t, "machine", "heal", "master/0")
	m.Settle(t)
	e := m.Etcd(t, "master/0")
	h.Equal(t, "cluster", e.Header.Cluster, cluster)
	h.Equal(t, "members", e.Names(), threeMembers)
	h.Equal(t, "secrets", m.Secrets(t, "master/0"), secrets)
	w.Lap(t)
}

func replaceAll(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 200*time.Millisecond)
	cluster, secrets := m.Etcd(t, "master/1").Header.Cluster, m.Secrets(t, "master/1")
	m.Kubectl(t, "create", "clusterrolebinding", "old-token", "--clusterrole=view", "--serviceaccount=default:default")
	withToken := rest.AnonymousClientConfig(m.Kube(t).Config)
	withToken.BearerToken = m.Kubectl(t, "create", "token", "default", "--duration=2h")

	wipe(t, m, "master/0", "/var/lib/etcd /var/lib/coven/master /etc/kubernetes")
	h.Eventually(t, func() error {
		return h.Has(m.Sh(t, "master/0", "journalctl -b -u coven-master -o cat"), "holds no whole master unit", "remove its unit with --force")
	})
	m.AwaitMessage(t, "master/0", "lost")
	m.Sh(t, "master/0", "test ! -e /etc/kubernetes/pki/ca.key; test ! -e /var/lib/etcd/member/wal")
	m.Run(t, "remove-unit", "master/0", "--force", "--no-prompt")

	for _, old := range []string{"master/1", "master/2"} {
		m.Run(t, "add-unit", "master")
		m.Run(t, "remove-unit", old, "--no-prompt")
	}
	m.Run(t, "add-unit", "master")
	e := m.Etcd(t, "master/5")
	h.Equal(t, "cluster", e.Header.Cluster, cluster)
	h.Equal(t, "members", e.Names(), "master-3 master-4 master-5")
	h.Equal(t, "nodes", m.Nodes(t), "master-3 master-4 master-5 worker-0")
	h.Equal(t, "secrets", m.Secrets(t, "master/5"), secrets)
	// The writer has the kubeconfig from before the first replacement.
	t.Log(w.Lap(t))
	client, err := kubernetes.NewForConfig(withToken)
	h.Must(t, err)
	_, err = client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
	h.Must(t, err)
	m.Run(t, "run", "e2e/0", "test")
}

// wipe reboots a unit's machine with some paths gone. Nothing runs in between
// that could put them back.
func wipe(t *testing.T, m *h.Model, unit, paths string) {
	t.Helper()
	m.Sh(t, unit, "systemctl stop coven-master kubelet; systemctl kill -s KILL kubepods.slice; rm -rf "+paths)
	m.Run(t, "machine", "kill", unit)
	m.Run(t, "machine", "start", unit)
}

func TestMasterThatCannotJoin(t *testing.T) {
	m := h.Deploy(t, small(t, "1", "0"))
	w := m.StartWriter(t, 200*time.Millisecond)
	members := func() string { return m.Etcd(t, "master/0").Names() }

	m.NewMachine(t, "100", "no-room")
	m.Sh(t, "100", "mkdir /var/lib/etcd; mount -t tmpfs -o size=1m tmpfs /var/lib/etcd")
	m.Run(t, "add-unit", "master", "--to", "100", "--no-wait")
	m.AwaitMessage(t, "master/1", "error", "cannot start etcd", "no space left")
	h.Eventually(t, func() error { return h.Is("members", members(), "master-0") })
	m.Run(t, "remove-unit", "master/1", "--no-prompt")

	walled := func(id, port string) {
		m.NewMachine(t, id, "walled-"+port)
		m.Sh(t, id, `nft 'table ip wall { chain c { type filter hook input priority 0; iifname eth0 tcp dport `+port+` drop; }; }'`)
		m.Run(t, "add-unit", "master", "--to", id, "--no-wait")
	}
	walled("101", "2380")
	m.AwaitMessage(t, "master/2", "error", "check that the other masters can reach", ":2380")
	h.Equal(t, "members", members(), "master-0")
	m.Run(t, "remove-unit", "master/2", "--no-prompt")

	walled("102", "2379")
	m.AwaitMessage(t, "master/3", "cannot reach its etcd", ":2379")
	h.Equal(t, "members", members(), "learner master-0")
	// This one gets its turn only when the other's learner is dropped.
	m.Run(t, "add-unit", "master")
	h.Contains(t, m.Run(t, "debug-log", "-i", "master/0", "--replay"), "drop the etcd learner of master/3")
	m.Run(t, "remove-unit", "master/3", "--no-prompt")
	h.Equal(t, "members", members(), "master-0 master-4")
	period := w.Lap(t)
	t.Log(period)
	h.Equal(t, "failed writes", period.Failed, 0)
}

// rebootHost does to a stopped model what a reboot would.
func rebootHost(t *testing.T, m *h.Model) error {
	tag, err := m.Machines().Tag()
	if err != nil {
		return err
	}
	// The balancer ends when its file goes.
	file := filepath.Join(m.Dir(), "balancer.json")
	run := func(args ...string) error { return exec.CommandContext(t.Context(), args[0], args[1:]...).Run() }
	return errors.Join(
		os.Rename(file, file+".away"),
		run("flock", "--timeout", "60", filepath.Join(m.Dir(), "balancer.lock"), "true"),
		os.Rename(file+".away", file),
		run("ip", "link", "delete", "cvn"+tag),
		run("nft", "delete", "table", "inet", "coven_"+tag),
	)
}
