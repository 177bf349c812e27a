//go:build cluster

package ceph

import (
	"strings"
	"testing"

	"coven/shared/storage"
	h "coven/test/harness"
)

func TestCephComesLater(t *testing.T) {
	m := h.Deploy(t, h.Bundle("core"))
	h.Step(t, "StorageChecksAreSkippedWithoutIt", m, skipsStorageChecks)
	h.Step(t, "OverlayAddsItAndRestartsNothing", m, addsCephLive)
	h.Step(t, "BadOptionsBlockOnlyStorage", m, blocksOnBadOptions)
	h.Step(t, "ExistingCephWorksByOptions", m, connectsByOptions)
	h.Step(t, "RetainedVolumeIsAdopted", m, adoptsRetainedVolumes)
	h.Step(t, "DataOutlivesPowerCuts", m, outlivesPowerCuts)
	h.Step(t, "RemovedNodesGiveUpTheirVolumes", m, removesNodesWithVolumes)
}

func skipsStorageChecks(t *testing.T, m *h.Model) {
	r := m.Try(nil, "run", "e2e/0", "test")
	h.Must(t, r.Err())
	h.Contains(t, r.Output(), "skipped because")
	h.Equal(t, "what a node has of Ceph", m.Sh(t, "worker/0", "ls /opt/coven/bin /usr/lib/*/ | grep -c 'ceph\\|librados' || true"), "0")
}

func addsCephLive(t *testing.T, m *h.Model) {
	before := m.Containers(t, "master/0")
	m.Run(t, "deploy", h.Bundle("core"), "--overlay", h.Bundle("ceph"))
	h.Equal(t, "the master's containers", m.Containers(t, "master/0"), before)
	passesE2E(t, m)
	m.Run(t, "remove-relation", "master", "ceph", "--no-prompt")
	h.Equal(t, "connected", m.Status(t).Ceph != nil, false)
}

func blocksOnBadOptions(t *testing.T, m *h.Model) {
	wrong := h.File(t, "wrong.key", m.Sh(t, "ceph/0", "ceph-authtool --gen-print-key"))
	monitor, nobody := m.Unit(t, "ceph/0").Address.String(), m.Unit(t, "e2e/0").Address.String()
	for _, c := range []struct{ monitors, cause string }{{monitor, "refuses the key of client.admin"}, {nobody, " at " + nobody}} {
		m.Run(t, "config", "master", "ceph-monitors="+c.monitors, "ceph-key=@"+wrong, "--no-wait")
		took := h.Eventually(t, func() error {
			s := m.Unit(t, "master/0").Workload
			return h.Has(s.Current+" "+s.Message, "blocked", c.cause)
		})
		t.Logf("blocked after %.0f s: %s", took.Seconds(), m.Unit(t, "master/0").Workload.Message)
	}
	m.Run(t, "add-unit", "worker")
	m.Pod(t, "unharmed", "worker-2")
}

func connectsByOptions(t *testing.T, m *h.Model) {
	key := m.Sh(t, "ceph/0", "ceph auth get-key client.admin")
	m.Run(t, "config", "master", "ceph-monitors="+m.Unit(t, "ceph/0").Address.String(), "ceph-key=@"+h.File(t, "admin.key", key+"\n"))
	passesE2E(t, m)
	shown := m.Run(t, "config", "master") + m.Run(t, "debug-log", "-n", "100000") + m.Sh(t, "worker/0", "find /etc/coven /var/lib/coven -type f -exec cat {} +")
	if strings.Contains(shown, key) {
		t.Error("the key shows, or is on a worker")
	}
}

func adoptsRetainedVolumes(t *testing.T, m *h.Model) {
	for _, class := range []string{storage.ClassExt4, storage.ClassCephFS} {
		claim(t, m, "first", class, "ReadWriteOnce")
		start(t, m, "first", "worker-0", "first")
		awaitReady(t, m, "first")
		sum := toolbox(t, m, "first", "write", "/data/kept", "2000000")
		volume, handle := handleOf(t, m, "first")
		m.Kubectl(t, "patch", "pv/"+volume, "-p", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
		m.Kubectl(t, "delete", "pod/first", "pvc/first", "pv/"+volume, "--timeout", "2m")

		adopt(t, m, class, handle, "Delete", "ReadWriteOnce")
		start(t, m, class, "worker-1", class)
		awaitReady(t, m, class)
		h.Equal(t, "the data of "+handle, toolbox(t, m, class, "sum", "/data/kept"), sum)
	}
}

func outlivesPowerCuts(t *testing.T, m *h.Model) {
	sums := map[string]string{}
	for _, pod := range []string{storage.ClassExt4, storage.ClassCephFS} {
		sums[pod] = toolbox(t, m, pod, "write", "/data/kept", "2000000")
	}
	for _, verb := range []string{"kill", "start"} {
		m.Run(t, "machine", verb, "worker/1")
		m.Run(t, "machine", verb, "ceph/0")
	}
	for pod, sum := range sums {
		h.Eventually(t, func() error {
			return h.Is("the data of "+pod, strings.TrimSpace(m.Try(nil, "kubectl", "--", "exec", pod, "--", "/toolbox", "sum", "/data/kept").Output()), sum)
		})
	}
}

func removesNodesWithVolumes(t *testing.T, m *h.Model) {
	const name = storage.ClassExt4
	sum := toolbox(t, m, name, "sum", "/data/kept")
	moveTo := func(node string) {
		t.Helper()
		start(t, m, name, node, name)
		awaitReady(t, m, name)
		h.Equal(t, "the data on "+node, toolbox(t, m, name, "sum", "/data/kept"), sum)
	}
	drained, lost := m.Unit(t, "worker/1").Address, m.Unit(t, "worker/2").Address
	m.Run(t, "remove-unit", "worker/1", "--no-prompt", "--keep-machine")
	h.Equal(t, "a node that was drained is fenced", fencedAt(t, m, drained), false)
	moveTo("worker-2")

	machine := m.Unit(t, "worker/2").Machine
	m.Run(t, "machine", "kill", "worker/2")
	m.Run(t, "remove-unit", "worker/2", "--no-prompt", "--force", "--keep-machine")
	h.Equal(t, "a node that was forced out is fenced", fencedAt(t, m, lost), true)
	moveTo("worker-0")
	m.Run(t, "machine", "start", machine)
	h.Eventually(t, func() error { return h.Is("fenced after it cleaned itself", fencedAt(t, m, lost), false) })
	deleteAll(t, m, "")
}
