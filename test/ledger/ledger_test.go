//go:build cluster

package ledger

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	master, worker = "master/0", "worker/0"
	manifest       = "{apiVersion: v1, kind: Secret, metadata: {name: given, namespace: default}, stringData: {word: sesame}}"
	bundle         = `applications:
  master: {charm: coven-master, num_units: 1, options: {extra-manifests: '` + manifest + `'}}
  worker: {charm: coven-worker, num_units: 1}
relations:
- [master:kube-control, worker:kube-control]
`
)

func TestTheLedgerLosesAndLeaksNothing(t *testing.T) {
	file := h.File(t, "bundle.yaml", bundle)
	m := h.Deploy(t, file)
	for _, step := range []struct {
		name string
		run  func(*testing.T, *h.Model)
	}{
		{"a worker cannot test a guess at a secret", func(t *testing.T, m *h.Model) { hidesSecrets(t, m, file) }},
		{"an emptied copy is written back or fetched", refetches},
		{"a full disk makes no change happen twice", commitsOnce},
		{"a reverted master takes the ledger of the others", catchesUp},
		{"nothing is committed while a restore holds its claim", waitsForRestore},
		{"large options leave room for the next change", leavesRoom},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, m) })
	}
}

func roleOf(unit string) string { return ledger.Unit(unit).App() }

// stored returns the ledger on a unit's disk, as the unit could read it.
func stored(t *testing.T, m *h.Model, unit string) (l ledger.Ledger, text string) {
	t.Helper()
	var file struct{ Data []byte }
	h.Must(t, json.Unmarshal([]byte(m.Sh(t, unit, "cat /var/lib/coven/"+roleOf(unit)+"/ledger.json")), &file))
	const signatureBytes = 64
	h.Must(t, json.Unmarshal(file.Data[signatureBytes:], &l))
	return l, string(file.Data)
}

func hidesSecrets(t *testing.T, m *h.Model, bundleFile string) {
	const registries = `[{"url": "https://registry.example.com", "username": "robot", "password": "hunter2"}]`
	h.Contains(t, m.Run(t, "deploy", bundleFile, "--dry-run"), "matches the bundle")
	set := []string{"config", "master", "custom_registries=@" + h.File(t, "registries", registries)}
	m.Run(t, set...)
	h.Contains(t, m.Sh(t, worker, "cat /etc/kubernetes/registries/registry.example.com/hosts.toml"), "Basic ")

	l, text := stored(t, m, worker)
	h.Contains(t, text, `"extra-manifests":"secret-hmac:`, `"custom_registries":"secret-hmac:`)
	for _, guess := range []string{manifest, registries} {
		h.Equal(t, "the ledger confirms a guess", strings.Contains(text, spec.RefOf(guess).Digest()), false)
	}
	h.Contains(t, m.Run(t, append(set, "--dry-run")...), "The spec is like that already")
	h.Contains(t, m.Run(t, "rollback", "--dry-run"), fmt.Sprintf("change custom_registries of master from %.26s", l.Spec.Pulls().Registries))
}

func refetches(t *testing.T, m *h.Model) {
	before := m.Snapshot(t, master, worker)
	file := func(unit string) string { return "/var/lib/coven/" + roleOf(unit) + "/ledger.json" }
	written := func(unit string) {
		h.Eventually(t, func() error { return m.TrySh(unit, "test -s "+file(unit)).Err() })
	}
	m.Sh(t, worker, ": >"+file(worker))
	written(worker)

	// With both agents down and both copies gone, only etcd has it. The worker then gets it from the master.
	for _, unit := range []string{worker, master} {
		m.Sh(t, unit, "systemctl stop coven-"+roleOf(unit)+"; : >"+file(unit))
	}
	for _, unit := range []string{worker, master} {
		m.Sh(t, unit, "systemctl start coven-"+roleOf(unit))
	}
	written(master)
	written(worker)
	m.Settle(t)
	before.Untouched(t, m)
}

// moveState puts the master's state on a small disk, which is gone after a reboot. What
// lies under it is then back, and the copy of etcd's data is of the same moment.
const moveState = `systemctl stop coven-master
kill -STOP $(pidof etcd); cp -a /var/lib/etcd /var/lib/etcd.copy; kill -CONT $(pidof etcd)
cp -a /var/lib/coven/master /root/state
mount -t tmpfs -o size=64m,mode=700 state /var/lib/coven/master
cp -a /root/state/. /var/lib/coven/master/
systemctl start coven-master`

func commitsOnce(t *testing.T, m *h.Model) {
	m.Sh(t, master, moveState)
	m.Settle(t)
	before, _ := stored(t, m, worker)
	m.Sh(t, master, "head -c 65M /dev/zero >/var/lib/coven/master/filler || true")
	h.Contains(t, m.Fail(t, 1, "config", "worker", "labels=tier=web", "--timeout", "2s"), fmt.Sprint("committed, as revision ", before.Spec.Revision+1))
	m.Run(t, "add-unit", "worker", "--no-wait")
	m.AwaitMessage(t, master, "no space left")

	// An operator's command sends a proposal again when the answer is lost.
	for range 2 {
		m.Run(t, h.Exec(master, "curl", "-fsS", "--unix-socket", api.SocketPath(catalog.Master), "http://agent"+api.ProposalsPath,
			"-d", `{"reserve": {"id": "repeated", "app": "worker", "units": 1, "machines": 1}}`)...)
	}
	m.Sh(t, master, "rm /var/lib/coven/master/filler")
	h.Eventually(t, func() error { return m.Try(nil, "wait", "--timeout", "1m").Err() })
	after, _ := stored(t, m, master)
	h.Equal(t, "the workers", strings.Join(m.Units(t, "worker"), " "), "worker/0 worker/1")
	h.Equal(t, "the next worker's number", after.NextUnit["worker"], 3)
	h.Equal(t, "the spec's revision", after.Spec.Revision, before.Spec.Revision+1)
}

func catchesUp(t *testing.T, m *h.Model) {
	before, _ := stored(t, m, worker)
	added, _ := before.Grant("worker/1")
	h.Equal(t, "worker/1 has a subnet", added.Subnet.IsValid(), true)
	m.Sh(t, master, "systemctl stop coven-master kubelet; mv /var/lib/etcd /var/lib/etcd.later; mv /var/lib/etcd.copy /var/lib/etcd")
	m.Run(t, "machine", "stop", master)
	m.Run(t, "machine", "start", master)
	h.Eventually(t, func() error {
		return h.Has(m.Sh(t, master, "journalctl -o cat -u coven-master"), "etcd has gone back in time")
	})
	m.Settle(t)

	// The master builds this change on what its etcd holds.
	m.Run(t, "config", "worker", "drain-timeout=9m")
	after, _ := stored(t, m, master)
	kept, _ := after.Grant("worker/1")
	h.Equal(t, "the grant of worker/1", kept, added)
	h.Equal(t, "the spec's revision", after.Spec.Revision, before.Spec.Revision+1)
	h.Equal(t, "the next worker's number", after.NextUnit["worker"], before.NextUnit["worker"])
	h.Equal(t, "the labelled nodes", m.Run(t, "kubectl", "--", "get", "nodes", "-l", "tier=web", "-o", "name"), "node/worker-0\nnode/worker-1")
}

// padded is a YAML text, with comments that bring it to a size.
func padded(t *testing.T, text string, kB int) string {
	line := "# " + strings.Repeat("x", 97) + "\n"
	return "@" + h.File(t, "value", strings.Repeat(line, 10*kB)+text)
}

func leavesRoom(t *testing.T, m *h.Model) {
	const (
		patch  = "{kind: ServiceAccount, name: coredns, merge: {metadata: {labels: {size: %s}}}}"
		policy = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, verbs: [delete]}]}"
	)
	m.Run(t, "config", "master", "addon-patches="+padded(t, fmt.Sprintf(patch, "large"), 250), "audit-policy="+padded(t, policy, 235))
	m.Run(t, "config", "master", "labels=size=large")
	m.Run(t, "config", "master", "addon-patches="+padded(t, fmt.Sprintf(patch, "larger"), 400), "audit-policy="+padded(t, policy, 236))
	h.Contains(t, m.Run(t, "kubectl", "--", "get", "serviceaccount", "-n", "kube-system", "coredns", "--show-labels"), "size=larger")

	h.Contains(t, m.Fail(t, 1, "config", "master", "audit-policy="+padded(t, policy, 500)), "shorten audit-policy of master")
	m.Run(t, "rollback")
	m.Run(t, "remove-unit", worker, "--no-prompt")
}

func waitsForRestore(t *testing.T, m *h.Model) {
	before, _ := stored(t, m, master)
	change := []string{"config", "worker", "labels=restored=no"}
	m.Run(t, h.Exec(master, "etcdctl", "put", "/coven/restoring", "master/9")...)
	h.Contains(t, m.Fail(t, 1, change...), "master/9 is restoring the cluster")
	during, _ := stored(t, m, master)
	h.Equal(t, "the ledger's version", during.Version, before.Version)
	m.Run(t, h.Exec(master, "etcdctl", "del", "/coven/restoring")...)
	m.Run(t, change...)
}
