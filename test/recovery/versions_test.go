//go:build cluster

package recovery

import (
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

// The agent's etcd libraries are of the newest version, and must make data for the oldest.
func TestRecoveryAcrossVersions(t *testing.T) {
	old := h.Built(t, build.Variant{Kubernetes: "1.36"})
	m := h.Deploy(t, bundle(t, 2, 1), "--payload", old.Dir, h.OnlyAddons(t))
	m.Kubectl(t, "create", "configmap", "early")
	m.Run(t, "machine", "kill", "master/1")
	m.Run(t, "run", "master/0", "recover-quorum", "lost=master/1")
	m.Settle(t)

	d := disaster{file: filepath.Join(t.TempDir(), "backup"), secret: h.File(t, "passphrase", passphrase)}
	m.Run(t, "backup", "-o", d.file, "--passphrase-file", d.secret)
	m.Kubectl(t, "create", "configmap", "between")
	secrets := m.Secrets(t, "master/0")
	m.Run(t, "upgrade", "--payload", h.Payload.Dir)
	runsOnly(t, m, h.Payload, old)
	h.Equal(t, "secrets", m.Secrets(t, "master/0"), secrets)
	h.Contains(t, m.Fail(t, 1, "upgrade", "--payload", old.Dir), "downgrade")
	m.Kubectl(t, "create", "configmap", "late")
	snapshot := m.Try(nil, h.Exec("master/0", "cat", act(t, m, "named", "master/0", "list-snapshots"))...)
	h.Must(t, snapshot.Err())

	h.Contains(t, m.Fail(t, 1, d.restore("--force", "--payload", old.Dir)...), "upgraded after the backup", h.Payload.ID[:12])
	m.Run(t, d.restore("--force", "--snapshot", h.File(t, "snapshot", snapshot.Stdout))...)
	awaitNodes(t, m, "master-2 worker-0")
	h.Contains(t, m.Kubectl(t, "get", "--raw", "/version"), h.Payload.Kubernetes)
	h.Equal(t, "ConfigMaps", marks(t, m, "early", "between", "late"), "configmap/early\nconfigmap/between\n")
	h.Contains(t, m.Fail(t, 1, h.Exec("0", "true")...), "not running")
}

// runsOnly wants the API server, both kubelets and the system's pods to be of the new payload, and no node cordoned.
func runsOnly(t *testing.T, m *h.Model, upgraded, old *payload.Payload) {
	t.Helper()
	h.Contains(t, m.Kubectl(t, "get", "--raw", "/version"), upgraded.Kubernetes)
	h.Equal(t, "kubelets", m.Kubectl(t, "get", "nodes", "-o", "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion}{.spec.unschedulable} {end}"),
		upgraded.Kubernetes+" "+upgraded.Kubernetes)
	// The kubelet replaces a static pod's object some time after the pod.
	h.Eventually(t, func() error {
		images := m.Kubectl(t, "get", "pods", "-n", "kube-system", "-o", "jsonpath={.items[*].spec.containers[*].image}")
		return h.Is("an old image among "+images, strings.Contains(images, old.Kubernetes) || strings.Contains(images, old.Etcd), false)
	})
}
