//go:build cluster

package ceph

import (
	"testing"

	"coven/shared/storage"
	h "coven/test/harness"
)

func TestSlowVolumesOutliveStopsAndRestores(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", `
applications:
  master: {charm: coven-master, num_units: 1, options: {register-with-taints: ""}}
  worker: {charm: coven-worker, num_units: 1}
  ceph: {charm: ceph-dev, num_units: 1}
relations:
  - ["master:kube-control", "worker:kube-control"]
  - ["master:ceph-client", "ceph:ceph-client"]
`))
	h.Step(t, "StoppingAllKeepsUnsyncedWrites", m, stopsClientsBeforeCeph)
	h.Step(t, "WaitOutlastsCephsRestart", m, waitsWhileCephHeals)
	h.Step(t, "ARestoreMovesTheVolumesOfARemovedWorker", m, restoresWithoutWorker)
}

// Kubernetes alone would wait six minutes, which is longer than this test does.
func restoresWithoutWorker(t *testing.T, m *h.Model) {
	claim(t, m, "data", storage.ClassXFS, "ReadWriteOnce")
	start(t, m, "before", "worker-0", "data")
	awaitReady(t, m, "before")
	m.Sh(t, "master/0", "echo secret words >/root/passphrase")
	saved := []string{"path=/root/backup", "passphrase-file=/root/passphrase"}
	m.Run(t, append([]string{"run", "master/0", "backup"}, saved...)...)
	m.Kubectl(t, "delete", "pod", "before")
	m.Run(t, "remove-unit", "worker/0", "--no-prompt")

	m.Run(t, append([]string{"run", "master/0", "restore", "force=true"}, saved...)...)
	start(t, m, "after", "master-0", "data")
	awaitReady(t, m, "after")
	h.Eventually(t, func() error { return h.Is("nodes", m.Nodes(t), "master-0") })
}
