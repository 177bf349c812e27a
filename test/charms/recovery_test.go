//go:build cluster

package charms

import (
	"fmt"
	"slices"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	writePassphrase = "echo 'open sesame' >/root/passphrase"
	listMarks       = "kubectl get configmap -o name --ignore-not-found --request-timeout=5s saved later | xargs"
)

// backedUp deploys a master and a worker, and returns the path and the content of a backup.
func backedUp(t *testing.T) (m model, path, encoded string) {
	m = newModel(t, "4.0", 0)
	m.Deploy(h.File(t, "bundle.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %[1]q, num_units: 1, resources: {payload: %[3]q}}
  worker: {charm: %[2]q, num_units: 1, resources: {payload: %[3]q}}
relations:
  - ["master:kube-control", "worker:kube-control"]
`, charmFile("master"), charmFile("worker"), packed(payload.ArchiveName))))
	m.WaitActive(patience)
	m.sh(t, "master/0", writePassphrase+"; kubectl create configmap saved")
	saved := m.run(t, "master/0", "backup", map[string]string{"passphrase-file": "/root/passphrase"}).Results
	h.Contains(t, m.sh(t, "master/0", "sha256sum "+saved["path"]), saved["sha256"]+"  /var/lib/coven/master/")
	return m, saved["path"], m.sh(t, "master/0", "base64 -w0 "+saved["path"])
}

func TestBackupAndRestoreActions(t *testing.T) {
	m, path, file := backedUp(t)
	m.step(t, "go back on a master that has joined", func(t *testing.T, m model) { goesBackInPlace(t, m, path) })
	m.step(t, "restore on a new master", func(t *testing.T, m model) { restoresOnANewMaster(t, m, file, "3") })
}

// The worker trusts only keys that are lost with the master, and the Juju secret has a gossip key that is retired.
func TestRestoreFromBeforeARotation(t *testing.T) {
	m, _, file := backedUp(t)
	h.Contains(t, m.run(t, "master/leader", "rotate", map[string]string{"what": "gossip-key,model-key"}).Results["plan"], "Nothing restarts")
	h.Eventually(t, func() error {
		return h.Has(m.run(t, "master/leader", "history", nil).Results["history"], "finish rotating gossip-key, model-key")
	})
	restoresOnANewMaster(t, m, file, "2")
}

func goesBackInPlace(t *testing.T, m model, path string) {
	m.sh(t, "master/0", "kubectl create configmap later")
	params := map[string]string{"path": path, "passphrase-file": "/root/passphrase"}
	h.Contains(t, m.Run("master/0", "restore", params).Stderr, "etcd works", "force=true")
	params["force"] = "true"
	h.Equal(t, "epoch", m.run(t, "master/0", "restore", params).Results["epoch"], "2")
	m.await(t, "master/0", listMarks, "configmap/saved")
	m.WaitActive(patience)
}

func restoresOnANewMaster(t *testing.T, m model, encoded, epoch string) {
	// CoreDNS moves when the master goes.
	const steady = "systemctl show -p MainPID kubelet containerd coven-api-proxy; pgrep -x kube-proxy"
	before := m.sh(t, "worker/0", steady)
	m.Kill("master/0")
	m.RemoveUnit("master/0", true)
	m.awaitGone("master/0")
	heir := m.AddUnit("master", 1)[0]
	m.awaitStatus(heir, "blocked", "run the restore action")
	// An argument holds 128 KiB at most.
	for chunk := range slices.Chunk([]byte(encoded), 64<<10) {
		m.sh(t, heir, "echo "+string(chunk)+" | base64 -d >>/root/backup")
	}
	params := map[string]string{"path": "/root/backup", "passphrase-file": "/root/passphrase"}
	m.sh(t, heir, "echo wrong >/root/passphrase")
	h.Contains(t, m.Run(heir, "restore", params).Stderr, "the passphrase is wrong")
	m.sh(t, heir, writePassphrase)
	h.Equal(t, "epoch", m.run(t, heir, "restore", params).Results["epoch"], epoch)
	second := m.AddUnit("master", 1)[0]
	m.WaitActive(patience)
	m.awaitShape(t, second, 3, 2)
	m.await(t, second, listMarks, "configmap/saved")
	m.wantOneCluster(t)
	h.Equal(t, "the worker's processes", m.sh(t, "worker/0", steady), before)
}
