//go:build cluster

package ceph

import (
	"strings"
	"testing"
	"time"

	"coven/shared/storage"
	h "coven/test/harness"
)

func TestVolumes(t *testing.T) {
	m := h.Deploy(t, h.Bundle("core"), "--overlay", h.Bundle("ceph"))
	h.Step(t, "PassesTheE2EAction", m, passesE2E)
	h.Step(t, "ShowsCephInStatus", m, showsCeph)
	h.Step(t, "KeepsKeysFromThoseWhoNeedNone", m, keepsKeys)
	h.Step(t, "NeverFormatsOrDeletesWhatIsForeign", m, sparesForeignImages)
	h.Step(t, "WritesOutliveAgentsAndDrivers", m, outlivesRestarts)
	h.Step(t, "RefreshReplacesTheDriver", m, refreshesDriver)
	h.Step(t, "OneNodeAtATimeWrites", m, admitsOneWriter)
	h.Step(t, "LostNodeIsFencedUntilItLetsGo", m, fencesALostNode)
	h.Step(t, "RemovingTheRelationDestroysNothing", m, survivesUnrelating)
}

func showsCeph(t *testing.T, m *h.Model) {
	h.Eventually(t, func() error {
		return h.Has(m.Run(t, "status"), "HEALTH_OK", "GiB free", "RBD by ", "CephFS by ", "not for production")
	})
	h.Equal(t, "the FSID", m.Status(t).Ceph.FSID, m.Sh(t, "ceph/0", "ceph fsid"))
	h.Contains(t, m.Kubectl(t, "get", "storageclass"), "ceph-xfs (default)", "ceph-ext4", "cephfs")
	m.Apply(t, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: odd}, provisioner: `+storage.Driver+`, parameters: {type: tape}}`)
	claim(t, m, "odd", "odd", "ReadWriteOnce")
	awaitEvent(t, m, "pvc/odd", "ProvisioningFailed", "tape")
	deleteAll(t, m, "")
	m.Kubectl(t, "delete", "storageclass", "odd")
}

func keepsKeys(t *testing.T, m *h.Model) {
	admin := m.Sh(t, "ceph/0", "ceph auth get-key client.admin")
	config := func(unit, path, key string) string {
		return m.Sh(t, unit, `sed -n 's/.*"`+key+`": "\(.*\)".*/\1/p' `+path)
	}
	user, node, controller := config("worker/0", storage.NodeConfig, "user"), config("worker/0", storage.NodeConfig, "key"), config("master/0", storage.ControllerConfig, "key")
	stored := m.Sh(t, "worker/0", "find /etc/coven /var/lib/coven /etc/systemd/system -type f -exec cat {} +")
	public := m.Run(t, "debug-log", "-n", "100000") + m.Run(t, "status", "--format", "json") + m.Run(t, "show-unit", "master/0") +
		m.Sh(t, "master/0", "ps axww; journalctl -o cat") + m.Sh(t, "worker/0", "ps axww; journalctl -o cat")
	for name, leaked := range map[string]bool{
		"the administrator's": strings.Contains(stored+public, admin), "the controller's": strings.Contains(stored+public, controller),
		"the node's": strings.Contains(public, node),
	} {
		if leaked {
			t.Errorf("%s key is where it must not be", name)
		}
	}
	m.Sh(t, "ceph/0", "ceph auth get client."+user+" -o /root/node; rados -n client."+user+" -k /root/node -p coven ls")
	other := m.Sh(t, "ceph/0", "rados lspools | grep meta | head -1")
	for _, script := range []string{"rados -n client." + user + " -k /root/node -p " + other + " ls", "ceph -n client." + user + " -k /root/node auth ls"} {
		if m.TrySh("ceph/0", script).Code == 0 {
			t.Errorf("the nodes' user may run: %s", script)
		}
	}
}

func sparesForeignImages(t *testing.T, m *h.Model) {
	const sum = "rbd export --no-progress coven/foreign - | sha256sum"
	before := m.Sh(t, "ceph/0", "head -c 8M /dev/urandom | rbd import --no-progress --image-feature layering,exclusive-lock - coven/foreign; "+sum)
	adopt(t, m, "foreign", "rbd:coven/foreign", "Delete", "ReadWriteOnce")
	start(t, m, "foreign", "worker-0", "foreign")
	awaitEvent(t, m, "pod/foreign", "FailedMount", "format")
	m.Kubectl(t, "delete", "pod/foreign", "pvc/foreign")
	awaitEvent(t, m, "pv/foreign", "VolumeFailedDelete")
	h.Equal(t, "the image", m.Sh(t, "ceph/0", sum), before)
	m.Kubectl(t, "patch", "pv/foreign", "-p", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
	m.Kubectl(t, "delete", "pv/foreign", "--timeout", "2m")
	m.Sh(t, "ceph/0", "rbd rm --no-progress coven/foreign")
}

// lines counts what an appender has had acknowledged, and fails on any error of its.
func lines(t *testing.T, m *h.Model, pod string) int {
	t.Helper()
	log := m.Kubectl(t, "logs", pod)
	if strings.Contains(log, "ERROR") {
		t.Fatalf("%s met an error:\n%s", pod, log)
	}
	return len(strings.Fields(log)) / 2
}

func awaitWrites(t *testing.T, m *h.Model, pods ...string) {
	t.Helper()
	for _, pod := range pods {
		before := lines(t, m, pod)
		h.Eventually(t, func() error { return h.Is(pod+" writes on", lines(t, m, pod) > before+3, true) })
	}
}

// outlivesRestarts leaves two pods that append on worker-0, for the steps that follow.
func outlivesRestarts(t *testing.T, m *h.Model) {
	began := time.Now()
	claim(t, m, "block", storage.ClassXFS, "ReadWriteOnce")
	start(t, m, "block", "worker-0", "block", "append", "-every", "200ms", "/data/log")
	awaitReady(t, m, "block")
	t.Logf("from claim to running pod: RBD %.1f s", time.Since(began).Seconds())
	began = time.Now()
	claim(t, m, "files", storage.ClassCephFS, "ReadWriteMany")
	start(t, m, "files", "worker-0", "files", "append", "-every", "200ms", "/data/log")
	awaitReady(t, m, "files")
	t.Logf("from claim to running pod: CephFS %.1f s", time.Since(began).Seconds())

	m.Sh(t, "worker/0", "systemctl kill -s KILL coven-worker coven-ceph-node; sleep 2; systemctl stop coven-worker coven-ceph-node")
	m.Sh(t, "master/0", "systemctl restart coven-master coven-ceph-controller")
	m.Sh(t, "ceph/0", "systemctl restart coven-ceph")
	awaitWrites(t, m, "block", "files")
	m.Sh(t, "worker/0", "systemctl start coven-worker")
	m.Settle(t)
	awaitWrites(t, m, "block", "files")
}

func admitsOneWriter(t *testing.T, m *h.Model) {
	start(t, m, "rival", "worker-1", "block")
	awaitEvent(t, m, "pod/rival", "FailedAttachVolume")
	m.Kubectl(t, "delete", "pod/rival", "--timeout", "2m")
	// Kubernetes lets a second node have the image if a volume says that it can be shared.
	_, handle := handleOf(t, m, "block")
	adopt(t, m, "alias", handle, "Retain", "ReadWriteMany")
	start(t, m, "alias", "worker-1", "alias")
	awaitEvent(t, m, "pod/alias", "FailedAttachVolume", "one node at a time")
	h.Throughout(t, 3*time.Second, func() error {
		return h.Is("volumes mounted on worker-1", m.Sh(t, "worker/1", "grep -c kubernetes.io/csi /proc/mounts || true"), "0")
	})
	awaitWrites(t, m, "block")
	m.Kubectl(t, "delete", "pod/alias", "pvc/alias", "pv/alias", "--timeout", "2m")
}

func fencesALostNode(t *testing.T, m *h.Model) {
	const taint = "node.kubernetes.io/out-of-service=lost:NoExecute"
	address := m.Unit(t, "worker/0").Address
	acknowledged := map[string]string{"block": m.Kubectl(t, "logs", "block"), "files": m.Kubectl(t, "logs", "files")}
	// With these two stopped the pods write on when the node returns, as those of one that hung would.
	m.Sh(t, "worker/0", "systemctl stop coven-worker kubelet")
	m.Run(t, "machine", "isolate", "worker/0")
	m.Kubectl(t, "taint", "node", "worker-0", taint)
	m.Kubectl(t, "delete", "pod", "block", "files", "--force")
	began := time.Now()
	start(t, m, "block", "worker-1", "block")
	start(t, m, "files", "worker-1", "files")
	awaitReady(t, m, "block", "files")
	t.Logf("from declaring the node lost to its pods running elsewhere: %.0f s", time.Since(began).Seconds())
	h.Eventually(t, func() error {
		return h.Is("attachments on worker-0", strings.Contains(m.Kubectl(t, "get", "volumeattachments"), "worker-0"), false)
	})

	listed := m.Sh(t, "ceph/0", "ceph osd blocklist ls 2>/dev/null | grep "+address.String()+":0/0")
	expiry, err := time.Parse(time.DateOnly, strings.Fields(listed)[1][:len(time.DateOnly)])
	if err != nil || time.Until(expiry) < 5*365*24*time.Hour {
		t.Errorf("the fence ends by itself: %s, %v", listed, err)
	}
	moved := map[string]string{}
	for pod, want := range acknowledged {
		moved[pod] = toolbox(t, m, pod, "cat", "/data/log")
		h.Contains(t, moved[pod], want)
	}
	image := "rbd export --no-progress " + strings.TrimPrefix(field(t, m, "pv/"+field(t, m, "pvc/block", ".spec.volumeName"), ".spec.csi.volumeHandle"), "rbd:") + " - | grep -ac '^block [0-9]'"
	stored := m.Sh(t, "ceph/0", image)
	unchanged := func() {
		t.Helper()
		h.Equal(t, "the file in CephFS", toolbox(t, m, "files", "cat", "/data/log"), moved["files"])
		h.Equal(t, "the lines in the image", m.Sh(t, "ceph/0", image), stored)
	}

	m.Run(t, "machine", "heal", "worker/0")
	h.Eventually(t, func() error {
		return m.TrySh("worker/0", "grep -q ERROR /var/log/pods/default_block_*/main/*.log").Err()
	})
	unchanged()
	h.Equal(t, "fenced while it has mounts", fencedAt(t, m, address), true)
	h.Contains(t, m.Run(t, "status"), "worker/0 is fenced")

	m.Sh(t, "worker/0", "systemctl start coven-worker")
	h.Eventually(t, func() error { return h.Is("fenced after it let go", fencedAt(t, m, address), false) })
	m.Kubectl(t, "taint", "node", "worker-0", taint+"-")
	start(t, m, "back", "worker-0", "files")
	awaitReady(t, m, "back")
	unchanged()
	h.Equal(t, "the file on the old node", toolbox(t, m, "back", "cat", "/data/log"), moved["files"])
}

func survivesUnrelating(t *testing.T, m *h.Model) {
	m.Run(t, "remove-relation", "master", "ceph", "--no-prompt", "--no-wait")
	m.AwaitMessage(t, "master/0", "blocked", "cannot let go of Ceph while volumes exist (2)")
	h.Contains(t, m.Fail(t, 1, "remove-unit", "ceph/0", "--no-prompt"), "it holds the cluster's volumes")
	h.Equal(t, "data written meanwhile", toolbox(t, m, "block", "write", "/data/new", "1000000"), toolbox(t, m, "block", "sum", "/data/new"))

	deleteAll(t, m, "")
	m.AwaitMessage(t, "master/0", "idle active")
	h.Equal(t, "the classes", m.Kubectl(t, "get", "storageclass,csidriver", "-o", "name"), "storageclass.storage.k8s.io/local-path")
	h.Eventually(t, func() error {
		return h.Is("what is left on a node", m.Sh(t, "worker/1", "ls /etc/coven /etc/systemd/system | grep ceph || pgrep -l ceph || true"), "")
	})
}
