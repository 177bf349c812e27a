//go:build cluster

package recovery

import (
	"path/filepath"
	"testing"

	"coven/shared/payload/build"
	h "coven/test/harness"
)

// The agent's etcd libraries are of the newest version, and must make data for the oldest.
func TestRecoveryAcrossVersions(t *testing.T) {
	old := h.Built(t, build.Variant{Kubernetes: "1.36"})
	m := h.Deploy(t, bundle(t, 2, 0), "--payload", old.Dir)
	m.Kubectl(t, "create", "configmap", "early")
	m.Run(t, "machine", "kill", "master/1")
	m.Run(t, "run", "master/0", "recover-quorum", "lost=master/1")
	m.Settle(t)

	d := disaster{file: filepath.Join(t.TempDir(), "backup"), secret: h.File(t, "passphrase", passphrase)}
	m.Run(t, "backup", "-o", d.file, "--passphrase-file", d.secret)
	m.Kubectl(t, "create", "configmap", "between")
	m.Run(t, "upgrade", "--payload", h.Payload.Dir)
	m.Kubectl(t, "create", "configmap", "late")
	snapshot := m.Try(nil, h.Exec("master/0", "cat", act(t, m, "named", "master/0", "list-snapshots"))...)
	h.Must(t, snapshot.Err())

	h.Contains(t, m.Fail(t, 1, d.restore("--force", "--payload", old.Dir)...), "upgraded after the backup", h.Payload.ID[:12])
	m.Run(t, d.restore("--force", "--snapshot", h.File(t, "snapshot", snapshot.Stdout))...)
	awaitNodes(t, m, "master-2")
	h.Contains(t, m.Kubectl(t, "get", "--raw", "/version"), h.Payload.Kubernetes)
	h.Equal(t, "ConfigMaps", marks(t, m, "early", "between", "late"), "configmap/early\nconfigmap/between\n")
	h.Contains(t, m.Fail(t, 1, h.Exec("0", "true")...), "not running")
}
