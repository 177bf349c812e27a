//go:build cluster

package recovery

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	h "coven/test/harness"
)

var masters = []string{"master/0", "master/1", "master/2"}

func TestThreeMastersRecoverInPlace(t *testing.T) {
	m := h.Deploy(t, bundle(t, 3, 1))
	h.Step(t, "go back to a scheduled snapshot", m, goesBackToASnapshot)
	h.Step(t, "come back from lost quorum", m, recoversQuorum)
}

func goesBackToASnapshot(t *testing.T, m *h.Model) {
	m.Kubectl(t, "create", "configmap", "early")
	m.Run(t, "config", "master", "snapshot-interval=10s", "snapshot-count=2")
	scheduled := func() []string { return strings.Fields(act(t, m, "scheduled", "master/1", "list-snapshots")) }
	var first string
	h.Eventually(t, func() error {
		now := scheduled()
		if first == "" && len(now) > 0 {
			first = now[0]
		}
		if len(now) != 2 || slices.Contains(now, first) {
			return fmt.Errorf("master/1 keeps %v; want the two after %s", now, first)
		}
		return nil
	})
	m.Run(t, "config", "master", "snapshot-interval=0")
	path := "path=" + scheduled()[0]
	m.Kubectl(t, "create", "configmap", "late")

	h.Contains(t, m.Fail(t, 1, "run", "master/1", "restore", path), "etcd works", "force=true")
	m.Sh(t, "master/1", "cp "+scheduled()[0]+" /root/bad.db; printf damage | dd of=/root/bad.db bs=1 seek=20000 conv=notrunc")
	h.Contains(t, m.Fail(t, 1, "run", "master/1", "restore", "path=/root/bad.db", "force=true"), "does not match its checksum")
	h.Contains(t, m.Fail(t, 1, "run", "master/1", "recover-quorum"), "nothing to recover")
	h.Equal(t, "ConfigMaps", marks(t, m, "early", "late"), "configmap/early\nconfigmap/late\n")

	// Two operators have the same idea at once.
	containers, began := m.Containers(t, "worker/0"), time.Now()
	rival, rivalPath := make(chan h.Result), "path="+act(t, m, "latest", "master/2", "list-snapshots")
	go func() { rival <- m.Try(nil, "run", "master/2", "restore", rivalPath, "force=true") }()
	won, lost := m.Try(nil, "run", "master/1", "restore", path, "force=true"), <-rival
	if won.Code != 0 {
		won, lost = lost, won
	}
	h.Must(t, won.Err())
	h.Contains(t, won.Stdout, `epoch: "2"`)
	h.Contains(t, won.Output(), "saving the present data as /var/lib/coven/master/snapshots/before-restore-")
	h.Contains(t, lost.Stderr, "is restoring the cluster")
	t.Logf("the API was back in %.0f s", time.Since(began).Seconds())
	m.Settle(t)
	t.Logf("all masters were back in %.0f s", time.Since(began).Seconds())
	for _, master := range masters {
		h.Equal(t, "etcd's members on "+master, m.Etcd(t, master).Names(), "master-0 master-1 master-2")
		h.Equal(t, "etcd's ID on "+master, m.Etcd(t, master).Header.Cluster, m.Etcd(t, "master/1").Header.Cluster)
	}
	h.Equal(t, "ConfigMaps", marks(t, m, "early", "late"), "configmap/early\n")
	h.Equal(t, "the later option", m.Run(t, "config", "master", "snapshot-interval"), "0")
	h.Equal(t, "the worker's containers", m.Containers(t, "worker/0"), containers)
}

// recoversQuorum loses one master first, so that the survivor has taken part in every write.
func recoversQuorum(t *testing.T, m *h.Model) {
	m.Pod(t, "steady", "worker-0")
	steady := func() string {
		return m.Kubectl(t, "get", "pod", "steady", "-o", "jsonpath={.status.containerStatuses[0].containerID} {.status.containerStatuses[0].ready}")
	}
	before := steady()
	writer := m.StartWriter(t, 100*time.Millisecond)
	m.Run(t, "machine", "kill", "master/0")
	writer.Lap(t)
	m.Run(t, "machine", "kill", "master/1")
	h.Contains(t, m.Fail(t, 1, "run", "master/2", "recover-quorum", "lost=master/0"), "lost=master/0,master/1")
	began := time.Now()
	h.Equal(t, "epoch", act(t, m, "epoch", "master/2", "recover-quorum", "lost=master/0,master/1"), "3")
	t.Logf("the API was back in %.0f s; %s", time.Since(began).Seconds(), writer.Lap(t))
	m.Settle(t)
	h.Equal(t, "masters", fmt.Sprint(m.Units(t, "master")), "[master/2]")
	awaitNodes(t, m, "master-2 worker-0")
	h.Equal(t, "the pod", steady(), before)

	// Together the two have a quorum of the old cluster.
	m.Run(t, "machine", "start", "0", "1")
	for _, machine := range []string{"0", "1"} {
		h.Eventually(t, func() error {
			return m.TrySh(machine, "test ! -e /var/lib/coven/master; test ! -e /var/lib/etcd").Err()
		})
	}
	h.Equal(t, "etcd's members", m.Etcd(t, "master/2").Names(), "master-2")
	writer.Lap(t)
}

func TestSecondOperatorTakesOver(t *testing.T) {
	first := h.Deploy(t, h.Bundle("single"))
	processes := func(m *h.Model) string {
		return m.Containers(t, "master/0") + m.Sh(t, "master/0", "systemctl show -p MainPID kubelet containerd coven-master coven-api-proxy")
	}
	before := processes(first)
	// The first operator's exec stands in for ssh.
	asRoot := append([]string{"--", "env", "COVEN_HOME=" + first.Home, filepath.Join(h.Top, "bin", "coven")}, h.Exec("master/0")...)

	second := h.New(t)
	h.Contains(t, second.Fail(t, 1, "takeover", "--", "false"), "cannot run master-agent admit-operator")
	second.Run(t, append([]string{"takeover"}, asRoot...)...)
	h.Equal(t, "status", second.Unit(t, "master/0").Workload.Current, "active")
	second.Run(t, "config", "master", "snapshot-count=7")
	h.Equal(t, "the option, as the first sees it", first.Run(t, "config", "master", "snapshot-count"), "7")
	h.Equal(t, "nodes", second.Nodes(t), "master-0")
	second.Run(t, "run", "master/0", "get-kubeconfig")
	second.Run(t, "backup", "-o", filepath.Join(t.TempDir(), "backup"), "--passphrase-file", h.File(t, "passphrase", passphrase))
	h.Contains(t, second.Fail(t, 1, "add-unit", "master"), "taken over without its machines")
	h.Contains(t, second.Run(t, "destroy-model", "default", "--no-prompt"), "its cluster still runs")

	third := h.New(t)
	third.Run(t, append([]string{"takeover", "--machines", filepath.Join(first.Dir(), "local")}, asRoot...)...)
	var keys, marked []string
	for line := range strings.Lines(third.Run(t, "operators")) {
		if keys = append(keys, strings.Fields(line)[0]); strings.HasSuffix(strings.TrimSpace(line), "(you)") {
			marked = keys[len(keys)-1:]
		}
	}
	h.Equal(t, "the operator that is marked as this one", fmt.Sprint(marked), fmt.Sprint(keys[2:]))
	h.Contains(t, third.Fail(t, 1, "remove-operator", "--", keys[2]), "own key")
	third.Run(t, "remove-operator", "--", keys[0])
	third.Run(t, "remove-operator", "--", keys[1])
	first.Fail(t, 1, "run", "master/0", "get-kubeconfig")
	h.Equal(t, "the processes", processes(third), before)

	// With its data gone, the only master has a way back.
	third.Kubectl(t, "create", "configmap", "saved")
	third.Sh(t, "master/0", "echo secret >/root/passphrase")
	path := act(t, third, "path", "master/0", "backup", "passphrase-file=/root/passphrase")
	third.Sh(t, "master/0", "rm -r /var/lib/etcd/member")
	third.AwaitMessage(t, "master/0", "blocked", "run the restore action")
	third.Run(t, "run", "master/0", "restore", "path="+path, "passphrase-file=/root/passphrase", "force=true")
	third.Settle(t)
	h.Equal(t, "ConfigMaps", marks(t, third, "saved"), "configmap/saved\n")

	third.Run(t, "destroy-model", "default", "--no-prompt")
	machines, err := first.Machines().Machines(t.Context())
	h.Must(t, err)
	h.Equal(t, "machines left", len(machines), 0)
}
