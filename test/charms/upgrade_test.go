//go:build cluster

package charms

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
	"coven/test/juju"
)

func pack(t *testing.T, p *payload.Payload) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), payload.ArchiveName))
	h.Must(t, err)
	h.Must(t, p.Pack(file))
	h.Must(t, file.Close())
	return file.Name()
}

// awaitVersion waits until the API server and so many kubelets run a payload, and no node has another.
func (m model) awaitVersion(t *testing.T, p *payload.Payload, nodes int) {
	t.Helper()
	m.Wait("Juju to show "+p.Kubernetes, patience, func(s juju.Status) bool { return "v"+s.Versions["worker"] == p.Kubernetes })
	m.WaitActive(patience)
	m.awaitShape(t, "master/0", nodes, 1)
	m.await(t, "master/0", "kubectl get nodes -o 'jsonpath={..kubeletVersion}'", strings.TrimSpace(strings.Repeat(p.Kubernetes+" ", nodes)))
	h.Contains(t, m.sh(t, "master/0", "kubectl get --raw /version"), `"`+p.Kubernetes+`"`)
	for unit := range m.Status().Units {
		m.await(t, unit, "ls -d "+host.PayloadsDir+"/*", host.PayloadDir(p.ID))
	}
}

func TestUpgrade(t *testing.T) {
	old, next := h.Built(t, build.Variant{Kubernetes: "1.36"}), h.Payload
	oldFile, nextFile := pack(t, old), packed(payload.ArchiveName)
	m := newModel(t, "4.0", 0)
	m.step(t, "deploy", func(t *testing.T, m model) { m.deployPair(t, oldFile) })
	before := m.traces(t)

	m.step(t, "attach to the workers first, and take that back", func(t *testing.T, m model) {
		m.AttachResource("worker", "payload", nextFile)
		m.awaitStatus("worker/0", "waiting", "waiting for master to get it too, with: juju attach-resource master")
		m.AttachResource("worker", "payload", oldFile)
		m.awaitVersion(t, old, 2)
	})
	m.step(t, "hold the upgrade", func(t *testing.T, m model) {
		m.Configure("master", map[string]string{"hold-changes": "true"})
		m.AttachResource("master", "payload", nextFile)
		m.awaitStatus("master/0", "active", "the upgrade to payload "+next.ID[:12]+" is held")
		plan := m.run(t, "master/leader", "plan", nil).Results
		t.Logf("the plan:\n%s\n%s", plan["changes"], plan["plan"])
		h.Equal(t, "the changes", plan["changes"], "change the payload from "+old.ID[:12]+" to "+next.ID[:12])
		h.Contains(t, planned(plan["plan"]), "master/0 restart kube-apiserver", "master/0 restart kubelet", "master/0 drain the node", "juju attach-resource worker")
		m.run(t, "master/leader", "apply", map[string]string{"plan": plan["id"]})
		m.awaitStatus("worker/0", "blocked", "attach the one that master has, with: juju attach-resource worker")
		m.awaitStatus("master/0", "waiting", "waiting for worker/0 to have payload")
		h.Equal(t, "what happened", m.traces(t).since(before), "")
	})
	m.step(t, "upgrade, and add a worker meanwhile", func(t *testing.T, m model) {
		m.Configure("master", map[string]string{"hold-changes": "false"})
		m.AttachResource("worker", "payload", nextFile)
		m.AddUnit("worker", 1)
		m.awaitVersion(t, next, 3)
		h.Equal(t, "the masters' version", "v"+m.Status().Versions["master"], next.Kubernetes)
	})
	m.step(t, "refuse the way back", func(t *testing.T, m model) {
		before, revision := m.traces(t), m.revision(t)
		m.AttachResource("master", "payload", oldFile)
		m.awaitStatus("master/0", "blocked", "cannot downgrade Kubernetes from "+next.Kubernetes+" to "+old.Kubernetes)
		m.awaitShape(t, "master/0", 3, 1)
		m.AttachResource("master", "payload", nextFile)
		m.awaitVersion(t, next, 3)
		h.Equal(t, "the revision", m.revision(t), revision)
		h.Equal(t, "what happened", m.traces(t).since(before), "")
	})
	m.step(t, "add a master afterwards", func(t *testing.T, m model) {
		m.AddUnit("master", 1)
		m.WaitActive(patience)
		m.awaitShape(t, "master/1", 4, 2)
	})
}
