//go:build cluster

package charms

import (
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	coven "coven/charms"
	"coven/shared/catalog"
	"coven/shared/host"
	h "coven/test/harness"
	"coven/test/juju"
)

var seeds = flag.String("seeds", "0", "the orders of hooks to try, separated by commas; 0 is Juju's plainest")

func TestLifecycle(t *testing.T) {
	for _, text := range strings.Split(*seeds, ",") {
		seed, err := strconv.ParseUint(text, 10, 64)
		h.Must(t, err)
		version := []string{"3.6", "4.0"}[seed%2]
		t.Run("seed "+text+" on "+version, func(t *testing.T) {
			m := newModel(t, version, seed)
			m.step(t, "deploy", deploys)
			m.step(t, "add a worker and two masters", scales)
			m.step(t, "change an option", changesAnOption)
			m.step(t, "remove the leader", removesTheLeader)
			m.step(t, "refresh to an agent that exits", putsBackTheOldAgent)
			m.step(t, "refresh", refreshes)
			m.step(t, "test", passesTheTestAction)
			m.step(t, "destroy the model", destroys)
		})
	}
}

func deploys(t *testing.T, m model) {
	m.Deploy(packed("core.yaml"))
	m.WaitActive(patience)
	m.awaitShape(t, "master/0", 3, 1)
	s := m.Status()
	h.Equal(t, "the version", "v"+s.Versions["master"], h.Payload.Kubernetes)
	h.Equal(t, "the master's ports", strings.Join(s.Units["master/0"].Ports, " "), "6443/tcp")
	h.Equal(t, "the e2e unit's message", s.Units["e2e/0"].Message, "Ready to test")
}

func scales(t *testing.T, m model) {
	m.AddUnit("worker", 1)
	m.AddUnit("master", 2)
	m.WaitActive(patience)
	m.awaitShape(t, "master/2", 6, 3)
	m.wantOneCluster(t)
}

func changesAnOption(t *testing.T, m model) {
	count := func(label string) string { return "kubectl get nodes -o name -l " + label + " | wc -l" }
	before := m.processes(t, "master/0") + m.processes(t, "worker/0")
	m.Configure("worker", map[string]string{"labels": "tier=web old=yes"})
	m.await(t, "master/0", count("tier=web,old=yes"), "3")
	m.Configure("worker", map[string]string{"labels": "tier=db"})
	m.Configure("master", map[string]string{"labels": "node-role.kubernetes.io/control-plane= rack=a"})
	m.await(t, "master/0", count("tier=db,!old"), "3")
	m.await(t, "master/0", count("rack=a"), "3")
	m.WaitActive(patience)
	h.Equal(t, "the processes", m.processes(t, "master/0")+m.processes(t, "worker/0"), before)
}

func removesTheLeader(t *testing.T, m model) {
	leader := m.Leader("master")
	node := m.sh(t, leader, "hostname")
	m.RemoveUnit(leader, false)
	m.awaitGone(leader)
	// The stop hook has returned, so the cluster's side is done already.
	survivor := m.units("master")[0]
	if nodes := m.sh(t, survivor, "kubectl get nodes -o name"); slices.Contains(strings.Fields(nodes), "node/"+node) {
		t.Errorf("%s is still a node", node)
	}
	m.awaitShape(t, survivor, 5, 2)
	m.awaitStatus(survivor, "active", "two masters tolerate no failure, since etcd needs both; add a third with: juju add-unit master")
	m.await(t, survivor, "kubectl -n kube-system get deployment coredns -o 'jsonpath={.status.readyReplicas} {.status.replicas}'", "2 2")
	m.WaitActive(patience)
}

// newRelease packs a charm whose programs differ from those deployed, and returns
// its path and the digest of its agent. A script, if given, takes the agent's place.
func newRelease(t *testing.T, c catalog.Charm, script string) (path, digest string) {
	t.Helper()
	b := coven.Build{Programs: t.TempDir(), Arch: runtime.GOARCH, Version: "next"}
	// A script has no modules to find licences for. test/release checks those of real charms.
	b.Licences = func(title string, _ []string) ([]byte, error) { return []byte(title), nil }
	for _, name := range []string{coven.Dispatch, c.Role.Agent()} {
		data, err := os.ReadFile(filepath.Join(h.Top, "bin", name))
		h.Must(t, err)
		if data = append(data, "next"...); script != "" && name != coven.Dispatch {
			data = []byte(script)
		}
		h.Must(t, os.WriteFile(filepath.Join(b.Programs, name), data, 0o600))
		digest = host.Digest(data)
	}
	file, err := os.Create(filepath.Join(b.Programs, b.FileName(c)))
	h.Must(t, err)
	h.Must(t, b.Pack(file, c))
	h.Must(t, file.Close())
	return file.Name(), digest
}

// refresh returns when all of an application's units run the agent of a new release.
func (m model) refresh(t *testing.T, c catalog.Charm) {
	t.Helper()
	path, digest := newRelease(t, c, "")
	m.Refresh(string(c.Role), path)
	for _, unit := range m.units(string(c.Role)) {
		m.await(t, unit, "sha256sum </proc/$(systemctl show -P MainPID "+c.Role.Service()+")/exe", digest+"  -")
	}
}

func putsBackTheOldAgent(t *testing.T, m model) {
	const running = "sha256sum </proc/$(systemctl show -P MainPID coven-e2e)/exe; systemctl show -P MainPID coven-e2e"
	old, _, _ := strings.Cut(m.sh(t, "e2e/0", running), " ")
	path, _ := newRelease(t, catalog.ForRole(catalog.E2E), "#!/bin/sh\n[ \"$1\" = run ] || exit 0\necho 'ERROR it has a flaw' >&2; exit 1\n")
	m.Refresh("e2e", path)
	m.awaitStatus("e2e/0", "blocked", "The old one is back, and runs")
	back := m.sh(t, "e2e/0", running)
	h.Contains(t, back, old)
	m.sh(t, "e2e/0", "juju-exec -u e2e/0 'JUJU_DISPATCH_PATH=hooks/update-status ./dispatch'")
	h.Equal(t, "the agent after another hook", m.sh(t, "e2e/0", running), back)
}

func refreshes(t *testing.T, m model) {
	before := map[string]string{}
	for _, unit := range append(m.units("master"), m.units("worker")...) {
		before[unit] = m.processes(t, unit)
	}
	for _, role := range []catalog.Role{catalog.Master, catalog.Worker, catalog.E2E} {
		m.refresh(t, catalog.ForRole(role))
	}
	m.WaitActive(patience)
	for unit, was := range before {
		h.Equal(t, "the processes of "+unit, m.processes(t, unit), was)
	}
}

func passesTheTestAction(t *testing.T, m model) {
	task := m.run(t, "e2e/0", "test", nil)
	h.Equal(t, "failed checks", task.Results["failed"], "0")
	h.Contains(t, strings.Join(task.Log, "\n"), "dns: passed")
	h.Contains(t, m.sh(t, "e2e/0", "cat "+task.Results["junit"]), "<testsuite")
}

// destroys lets no hook fail.
func destroys(_ *testing.T, m model) {
	m.Destroy()
	m.Wait("the model to be empty", patience, func(s juju.Status) bool { return len(s.Units) == 0 })
}
