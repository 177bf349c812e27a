//go:build cluster

package ceph

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/storage"
	h "coven/test/harness"
)

const rotationBundle = `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 2}
  ceph: {charm: ceph-dev, num_units: 1}
relations:
  - ["master:kube-control", "worker:kube-control"]
  - ["master:ceph-client", "ceph:ceph-client"]
`

func TestKeysRotate(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", rotationBundle), h.OnlyAddons(t))
	claim(t, m, "block", storage.ClassXFS, "ReadWriteOnce")
	claim(t, m, "files", storage.ClassCephFS, "ReadWriteMany")
	for _, name := range []string{"block", "files"} {
		start(t, m, name, "worker-0", name, "append", "-every", "200ms", "/data/log")
	}
	awaitReady(t, m, "block", "files")
	r := &rotation{backup: []string{filepath.Join(t.TempDir(), "backup"), "--passphrase-file", h.File(t, "passphrase", "secret words")}}
	m.Run(t, append([]string{"backup", "-o"}, r.backup...)...)
	h.Step(t, "WhilePodsWriteAndANodeIsOff", m, r.rotatesUnderPods)
	h.Step(t, "AnOlderBackupRestoresWithTheNewKeys", m, r.restoresOlderBackup)
	h.Step(t, "TheOldNodeUserGoesWithItsLastMount", m, r.deletesLastUser)
	h.Step(t, "TheLeaderBreaksTheLockOfACrashedNode", m, breaksStaleLock)
	h.Step(t, "ARevokedAdministratorIsAskedFor", m, asksForAdministrator)
}

func asksForAdministrator(t *testing.T, m *h.Model) {
	master := m.Leader(t)
	m.Run(t, "remove-relation", "master", "ceph", "--no-prompt", "--no-wait")
	supplyKey := func(options ...string) {
		key := h.File(t, "key", m.Sh(t, "ceph/0", "ceph auth get-or-create-key client.owner mon 'allow *' osd 'allow *' mds 'allow *'"))
		m.Run(t, append([]string{"config", "master", "ceph-key=@" + key}, options...)...)
	}
	supplyKey("ceph-user=owner", "ceph-monitors="+m.Unit(t, "ceph/0").Address.String())
	old := userIn(t, m, "worker/0", storage.NodeConfig)
	widen := fmt.Sprintf("ceph auth caps client.%s mon 'profile rbd, allow r fsname=coven' osd 'profile rbd pool=coven, allow rw tag cephfs data=coven' mds 'allow rw fsname=coven'", old.User)

	// A refresh starts the agent anew.
	m.Sh(t, "ceph/0", widen)
	m.Sh(t, master, "systemctl restart coven-master")
	h.Eventually(t, func() error {
		return h.Has(m.Sh(t, "ceph/0", "ceph auth get client."+old.User+" | grep 'caps mon'"), `"allow r fsname=coven"`)
	})
	m.Sh(t, "ceph/0", widen+"; ceph auth rm client.owner")
	m.Sh(t, master, "systemctl restart coven-master")
	awaitStatus(t, m, "lets any node blocklist the others", "ceph-key=@FILE")

	m.Run(t, "rotate", "ceph-keys", "--no-wait")
	awaitStatus(t, m, "cannot replace the keys to Ceph", "refuses the key of client.owner", "ceph-key=@FILE")
	h.Equal(t, "the old key works meanwhile", works(m, "worker/0", old), true)
	supplyKey()
	m.Run(t, "rotate", "--timeout", "3m")
	h.Equal(t, "the old key works where it is not mounted", works(m, "worker/0", old), false)
	awaitWrites(t, m, "files")
	h.Equal(t, "the new key works", works(m, "worker/0", userIn(t, m, "worker/0", storage.NodeConfig)), true)
}

type rotation struct {
	// backup has the arguments that name one from before the rotation, and node is the nodes' user in it.
	backup []string
	node   storage.Credential
}

func awaitStatus(t *testing.T, m *h.Model, parts ...string) {
	t.Helper()
	h.Eventually(t, func() error { return h.Has(strings.Join(strings.Fields(m.Run(t, "status")), " "), parts...) })
}

func userIn(t *testing.T, m *h.Model, unit, config string) storage.Credential {
	t.Helper()
	value := func(key string) string { return m.Sh(t, unit, `sed -n 's/.*"`+key+`": "\(.*\)".*/\1/p' `+config) }
	return storage.Credential{User: value("user"), Key: value("key")}
}

// works reports whether Ceph lets a user in from a node.
func works(m *h.Model, unit string, user storage.Credential) bool {
	return m.TrySh(unit, fmt.Sprintf(`sed 's|"user": "[^"]*"|"user": "%s"|; s|"key": "[^"]*"|"key": "%s"|' %s >/run/tried.json; /opt/coven/bin/%s probe --config /run/tried.json`,
		user.User, user.Key, storage.NodeConfig, storage.Program)).Code == 0
}

func cephUsers(t *testing.T, m *h.Model) string {
	return m.Sh(t, "ceph/0", "ceph auth ls 2>/dev/null | sed -n 's/^client.coven-[0-9a-f]*/coven/p' | sort | xargs")
}

func (r *rotation) rotatesUnderPods(t *testing.T, m *h.Model) {
	r.node = userIn(t, m, "worker/0", storage.NodeConfig)
	controller := userIn(t, m, "master/0", storage.ControllerConfig)
	admin := storage.Credential{User: "admin", Key: m.Sh(t, "ceph/0", "ceph auth get-key client.admin")}
	for _, user := range []storage.Credential{admin, controller, r.node} {
		h.Equal(t, user.User+" works at first", works(m, "worker/1", user), true)
	}
	containers := m.Containers(t, "worker/0")
	m.Run(t, "machine", "stop", "worker/1")
	m.Run(t, "rotate", "ceph-keys", "--no-wait")
	h.Eventually(t, func() error { return h.Is("the users", cephUsers(t, m), "coven-node coven-node.1 coven.1") })
	m.Sh(t, "master/0", "systemctl kill -s KILL coven-master")
	awaitStatus(t, m, "worker/1 to take up the new key")
	m.Run(t, "machine", "start", "worker/1")
	// The other units answer for status while the master's agent is starting again.
	h.Eventually(t, func() error { return m.TrySh("master/0", "systemctl is-active coven-master").Err() })
	m.Run(t, "rotate", "--timeout", "3m")

	for _, user := range []storage.Credential{admin, controller, r.node} {
		h.Equal(t, user.User+" works afterwards", works(m, "worker/1", user), false)
	}
	h.Equal(t, "the key of the node that was off works", works(m, "worker/1", userIn(t, m, "worker/1", storage.NodeConfig)), true)
	awaitStatus(t, m, "by the volumes of default/files;")
	m.Sh(t, "ceph/0", "for d in mon osd mds; do systemctl restart coven-ceph-dev-$d; done")
	awaitWrites(t, m, "block", "files")
	h.Equal(t, "the containers", m.Containers(t, "worker/0"), containers)
}

func (r *rotation) restoresOlderBackup(t *testing.T, m *h.Model) {
	const keys = "ceph auth ls 2>/dev/null | grep -A 1 ^client.coven | sha256sum"
	before, node := m.Sh(t, "ceph/0", keys), userIn(t, m, "worker/0", storage.NodeConfig)
	m.Run(t, "machine", "kill", "master/0")
	t.Log(m.Run(t, append([]string{"restore"}, r.backup...)...))
	claim(t, m, "later", storage.ClassExt4, "ReadWriteOnce")
	start(t, m, "later", "worker-1", "later")
	awaitReady(t, m, "later")
	h.Equal(t, "the nodes have the new user", userIn(t, m, "worker/1", storage.NodeConfig) == node, true)
	h.Equal(t, "Ceph's keys", m.Sh(t, "ceph/0", keys), before)
	h.Equal(t, "the old node key works", works(m, "worker/1", r.node), false)
	awaitWrites(t, m, "block", "files")
}

func (r *rotation) deletesLastUser(t *testing.T, m *h.Model) {
	acknowledged := m.Kubectl(t, "logs", "files")
	m.Kubectl(t, "delete", "pod", "files")
	h.Eventually(t, func() error { return h.Is("the users", cephUsers(t, m), "coven-node.1 coven.1") })
	h.Equal(t, "the old node key works where it was mounted", works(m, "worker/0", r.node), false)
	start(t, m, "files", "worker-1", "files", "append", "-every", "200ms", "/data/log")
	awaitReady(t, m, "files")
	h.Contains(t, toolbox(t, m, "files", "cat", "/data/log"), acknowledged)
	awaitWrites(t, m, "block")
}

func breaksStaleLock(t *testing.T, m *h.Model) {
	acknowledged, address := m.Kubectl(t, "logs", "block"), m.Unit(t, "worker/0").Address
	m.Run(t, "machine", "kill", "worker/0")
	m.Run(t, "machine", "start", "worker/0")
	took := h.Eventually(t, func() error {
		return h.Has(m.Try(nil, "kubectl", "--", "exec", "block", "--", "/toolbox", "cat", "/data/log").Stdout, acknowledged)
	})
	t.Logf("from the machine's start to its pod reading the image: %.0f s", took.Seconds())
	h.Contains(t, m.Sh(t, "ceph/0", "ceph osd blocklist ls 2>/dev/null"), address.String()+":0/")
	h.Equal(t, "the whole machine is shut out", fencedAt(t, m, address), false)
}
