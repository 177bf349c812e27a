//go:build cluster

package rotation

import (
	"crypto/ed25519"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/ledger"
	h "coven/test/harness"
)

// rotated is a small cluster, with what was taken from it before its keys were rotated.
type rotated struct {
	master, backup, passphrase string
	old                        oldKeys
	modelKey                   ed25519.PrivateKey
}

func TestAbsentNodesAndOldBackups(t *testing.T) {
	m := h.Deploy(t, small(t, 2, ""), h.OnlyAddons(t))
	r := &rotated{master: "master/0", backup: filepath.Join(t.TempDir(), "old.backup"), passphrase: h.File(t, "passphrase", "correct horse battery staple")}
	r.old, r.modelKey = takeKeys(t, m, func() string { return r.master }), firstModelKey(t, m, r.master)
	r.old.work(t)
	m.Run(t, "backup", "-o", r.backup, "--passphrase-file", r.passphrase)

	h.Step(t, "refuses bad input, and plans", m, plans)
	h.Step(t, "waits for a worker that is off, and then goes on without it", m, r.goesOnWithout)
	h.Step(t, "restores an old backup in place", m, r.restoresInPlace)
	h.Step(t, "restores an old backup with the master lost", m, r.restoresWithNewKeys)
}

func plans(t *testing.T, m *h.Model) {
	before := viewOf(t, m).Version
	h.Contains(t, m.Fail(t, 2, "rotate", "etcd"), `there is no key "etcd"`, "etcd-ca")
	h.Contains(t, m.Fail(t, 1, "rotate", "ceph-keys"), "connected to no Ceph")
	h.Contains(t, m.Run(t, "rotate", "all", "--dry-run"), "kubeconfig", "default/lasting", "the API is down", "Nothing was changed")
	h.Contains(t, m.Run(t, "rotate"), "gossip-key", "never rotated")
	h.Equal(t, "the ledger", viewOf(t, m).Version, before)

	nodes := m.Snapshot(t, "master/0", "worker/0")
	h.Contains(t, rotate(t, m, "gossip-key", "model-key"), "Nothing restarts", "The rotation has ended")
	nodes.Untouched(t, m)
}

func (r *rotated) goesOnWithout(t *testing.T, m *h.Model) {
	m.Kubectl(t, "patch", "configmap", "kube-root-ca.crt", "-n", "kube-public", "-p", `{"immutable": true}`)
	m.Run(t, "machine", "stop", "worker/1")
	m.Run(t, "rotate", "all", "--no-wait")
	awaitStage(t, m, ledger.Trusting)
	h.Eventually(t, func() error {
		return h.Has(m.Run(t, "status"), "waiting for worker/1, which is off", "rotate all --force")
	})
	h.Contains(t, m.Fail(t, 1, "rotate", "all", "--timeout", "2s"), "worker/1")
	rotate(t, m, "all", "--force")
	m.NewKube(t)
	r.old.areRefused(t)
	modelKeyIsRefused(t, m, r.modelKey, "worker/1")
	secretsAreRewritten(t, m, r.master)

	m.Run(t, "machine", "start", "worker/1")
	m.Settle(t)
	m.Pod(t, "back", "worker-1")
	resolvesANewService(t, m, "back")
}

func (r *rotated) restoresInPlace(t *testing.T, m *h.Model) {
	keys := m.Secrets(t, r.master)
	m.Run(t, "scp", r.backup, r.master+":/root/old.backup")
	m.Run(t, "scp", r.passphrase, r.master+":/root/passphrase")
	m.Run(t, "run", r.master, "restore", "path=/root/old.backup", "passphrase-file=/root/passphrase", "force=true")
	r.servesWithoutOldKeys(t, m)
	h.Equal(t, "the keys", m.Secrets(t, r.master), keys)
}

func (r *rotated) restoresWithNewKeys(t *testing.T, m *h.Model) {
	m.Run(t, "machine", "stop", "worker/1")
	m.Run(t, "machine", "kill", r.master)
	out := m.Try(nil, "restore", r.backup, "--passphrase-file", r.passphrase, "--no-wait")
	t.Log(out.Output())
	h.Must(t, out.Err())
	h.Contains(t, out.Output(), "use no retired one", "rejoin worker/1")
	r.master = "master/1"
	m.Run(t, "machine", "start", "worker/1")
	m.Run(t, "rejoin", "worker/1")
	m.NewKube(t)
	r.servesWithoutOldKeys(t, m)
	modelKeyIsRefused(t, m, r.modelKey)
}

func (r *rotated) servesWithoutOldKeys(t *testing.T, m *h.Model) {
	m.Settle(t)
	h.Eventually(t, func() error { return h.Is("the restored data has old keys", viewOf(t, m).Keys.Restored, false) })
	secretsAreRewritten(t, m, r.master)
	r.old.areRefused(t)
	h.Eventually(t, func() error { return h.Is("a node is not ready", strings.Contains(m.Nodes(t), "!"), false) })
	m.Pod(t, "after", "worker-0")
	resolvesANewService(t, m, "after")
}
