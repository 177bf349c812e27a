//go:build cluster

package charms

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
	"coven/test/juju"
)

func TestTrouble(t *testing.T) {
	m := newModel(t, "4.0", 0)
	m.KeepMachines()
	m.step(t, "found once while the leader changes", foundsOnce)
	m.step(t, "hold bad options back", holdsBadOptionsBack)
	m.step(t, "heal with the controller down", healsWithoutTheController)
	m.step(t, "remove a relation and add it again", survivesLosingTheRelation)
	m.step(t, "pass actions through", passesActionsThrough)
	m.step(t, "refuse a wrong payload", refusesAWrongPayload)
	m.step(t, "refuse a second node on a machine", refusesASecondNode)
	m.step(t, "remove a worker", drainsAndCleansAWorker)
	m.step(t, "keep the quorum", keepsTheQuorum)
	m.step(t, "keep the last master, and then destroy the model", keepsTheLastMaster)
}

// foundsOnce deposes the first claimant before its claim is committed, and the
// second as soon as another master has heard of its claim.
func foundsOnce(t *testing.T, m model) {
	var mu sync.Mutex
	var claimants []string
	deposed := 0
	m.OnHook(func(hook juju.Hook) {
		mu.Lock()
		defer mu.Unlock()
		claims := strings.Contains(hook.AppWrites["claim"], `"founder":"`+hook.Unit+`"`)
		switch {
		case claims && deposed == 0:
			claimants, deposed = append(claimants, hook.Unit), 1
		case claims && len(claimants) == 1 && hook.Unit != claimants[0]:
			claimants = append(claimants, hook.Unit)
			return
		case deposed == 1 && len(claimants) == 2 && hook.Unit != claimants[1] && strings.HasPrefix(hook.Unit, "master/") && hook.Name == "peers-relation-changed":
			deposed = 2
		default:
			return
		}
		for _, unit := range m.units("master") {
			if unit != claimants[0] && unit != claimants[len(claimants)-1] {
				m.Elect(unit)
				return
			}
		}
	})
	m.Deploy(packed("ha.yaml"))
	m.WaitActive(patience)
	mu.Lock()
	h.Equal(t, "leaders deposed", deposed, 2)
	mu.Unlock()
	m.awaitShape(t, "master/0", 5, 3)
	m.wantOneCluster(t)
}

func holdsBadOptionsBack(t *testing.T, m model) {
	const labelled = "kubectl get nodes -o name -l tier=web | wc -l"
	m.Configure("worker", map[string]string{"labels": "tier=web"})
	m.await(t, "master/0", labelled, "2")
	m.Configure("worker", map[string]string{"labels": "--tier $(reboot)"})
	m.Configure("master", map[string]string{"pod-cidr": "10.2.0.0/16"})
	m.awaitStatus(m.Leader("worker"), "blocked", `option labels of worker: label "--tier" has no '='`)
	m.awaitStatus(m.Leader("master"), "blocked", `set it back to "10.1.0.0/16"`)

	// The cluster goes on with the last good spec, also for a new unit.
	added := m.AddUnit("worker", 1)[0]
	m.await(t, "master/0", labelled, "3")
	m.Configure("worker", map[string]string{"labels": "tier=web"})
	m.Configure("master", map[string]string{"pod-cidr": "10.1.0.0/16"})
	m.WaitActive(patience)

	m.Kill(added)
	m.RemoveUnit(added, true)
	m.awaitShape(t, "master/0", 5, 3)
	m.WaitActive(patience)
}

func healsWithoutTheController(t *testing.T, m model) {
	m.SetController(false)
	m.sh(t, "worker/0", "systemctl stop kubelet")
	m.await(t, "worker/0", "systemctl is-active kubelet", "active")
	m.sh(t, "worker/1", "systemctl stop coven-worker")
	m.SetController(true)
	// No hook is due, so only the watcher can have told.
	m.awaitStatus("worker/1", "blocked", "the agent is stopped")
	m.sh(t, "worker/1", "systemctl start coven-worker")
	m.WaitActive(patience)
}

func survivesLosingTheRelation(t *testing.T, m model) {
	// A worker that is silent meanwhile must not pass for one that was removed.
	m.Kill("worker/1")
	m.RemoveRelation("master", "worker")
	m.awaitStatus("worker/0", "blocked", "run: juju integrate master:kube-control worker:kube-control")
	m.Start("worker/1")
	m.awaitStatus("worker/1", "blocked", "no kube-control relation")
	m.Wait("the hooks to end", patience, func(s juju.Status) bool { return s.Units["worker/1"].Agent == "idle" })
	m.Integrate("master:kube-control", "worker:kube-control")
	m.WaitActive(patience)
	m.awaitShape(t, "master/0", 5, 3)
}

func passesActionsThrough(t *testing.T, m model) {
	path := m.run(t, "master/1", "get-kubeconfig", nil).Results["path"]
	h.Equal(t, "the kubeconfig", m.sh(t, "master/1", "stat -c '%U %a' "+path+"; kubectl --kubeconfig "+path+" get --raw /readyz"), "root 600\nok")
	h.Equal(t, "pause", m.run(t, "worker/0", "pause", map[string]string{"timeout": "120", "force": "true"}).Results["status"], "paused")
	m.run(t, "worker/0", "resume", nil)
	task := m.Run("master/0", "evict-unit", map[string]string{"unit": "worker/0"})
	if task.Status != "failed" || task.ReturnCode == 0 || !strings.Contains(task.Stderr, "worker/0 still answers") {
		t.Errorf("an action that fails gives %+v", task)
	}
}

func refusesAWrongPayload(t *testing.T, m model) {
	dir := t.TempDir()
	h.Must(t, os.WriteFile(filepath.Join(dir, payload.ManifestName), []byte(`{"apiVersion": "coven/v1", "arch": "`+h.Payload.Arch+`"}`), 0o600))
	other, err := payload.Open(dir)
	h.Must(t, err)
	file, err := os.Create(filepath.Join(dir, payload.ArchiveName))
	h.Must(t, err)
	h.Must(t, other.Pack(file))
	h.Must(t, file.Close())

	before := m.processes(t, "worker/0")
	m.AttachResource("worker", "payload", h.File(t, "empty.tar.zst", ""))
	m.awaitStatus("worker/0", "blocked", "it is not a packed payload; run: juju attach-resource worker")
	m.AttachResource("worker", "payload", file.Name())
	added := m.AddUnit("worker", 1)[0]
	for _, unit := range []string{"worker/0", added} {
		m.awaitStatus(unit, "blocked", "payload "+other.ID[:12]+" is attached, and the cluster runs "+h.Payload.ID[:12])
	}
	m.AttachResource("worker", "payload", packed(payload.ArchiveName))
	m.WaitActive(patience)
	m.awaitShape(t, "master/0", 6, 3)
	h.Equal(t, "the processes", m.processes(t, "worker/0"), before)
}

func refusesASecondNode(t *testing.T, m model) {
	before := m.processes(t, "master/0")
	added := m.AddUnit("worker", 1, m.Status().Units["master/0"].Machine)[0]
	m.awaitStatus(added, "blocked", "the machine holds master/0")
	m.RemoveUnit(added, false)
	m.awaitGone(added)
	h.Equal(t, "the master's processes", m.processes(t, "master/0"), before)
}

func (m model) wantClean(t *testing.T, machine string) {
	t.Helper()
	left, err := m.Exec(machine, "sh", "-c", `ls -d /opt/coven /var/lib/coven /etc/kubernetes /etc/systemd/system/coven* 2>/dev/null; pgrep -l 'kube|etcd|containerd|-agent|dispatch'; true`)
	if err != nil || left != "" {
		t.Errorf("machine %s still has %s %v", machine, left, err)
	}
}

func drainsAndCleansAWorker(t *testing.T, m model) {
	node, machine := m.sh(t, "worker/0", "hostname"), m.Status().Units["worker/0"].Machine
	m.sh(t, "master/0", `kubectl run held --image `+payload.ToolboxImage+` --overrides '{"spec": {"nodeName": "`+node+`"}}'
		kubectl wait --for condition=Ready pod/held --timeout 2m; kubectl create pdb held --selector run=held --min-available 1`)
	m.RemoveUnit("worker/0", false)
	m.awaitStatus("worker/0", "maintenance", "default/held")
	m.sh(t, "master/0", "kubectl delete pdb held")
	m.awaitGone("worker/0")
	m.wantClean(t, machine)
	m.awaitShape(t, "master/0", 5, 3)
}

func (m model) awaitFailedStop(t *testing.T, unit, message string) {
	t.Helper()
	m.Wait(unit+" to refuse", patience, func(s juju.Status) bool { return s.Units[unit].FailedHook == "stop" })
	h.Contains(t, m.Status().Units[unit].Hidden, "blocked: ", message)
}

func keepsTheQuorum(t *testing.T, m model) {
	m.Kill("master/1")
	m.AllowFailure("master/2", "stop")
	m.RemoveUnit("master/2", false)
	m.awaitFailedStop(t, "master/2", "etcd would lose its quorum")
	m.RemoveUnit("master/1", true)
	m.awaitShape(t, "master/0", 4, 2)
	m.Resolve("master/2", true)
	m.awaitGone("master/2")
	m.awaitShape(t, "master/0", 3, 1)
	m.WaitActive(patience)
	m.run(t, "e2e/0", "test", nil)
}

func keepsTheLastMaster(t *testing.T, m model) {
	m.AllowFailure("master/0", "stop")
	m.RemoveApplication("master")
	m.awaitFailedStop(t, "master/0", "cannot remove the last master")
	// By now the relations are gone too, and with them Juju's word of the workers.
	m.Wait("the other units to leave the relations", patience, func(s juju.Status) bool {
		for name, unit := range s.Units {
			if name != "master/0" && unit.Agent != "idle" {
				return false
			}
		}
		return true
	})
	retry := func() (gone bool) {
		m.Resolve("master/0", true)
		m.Wait("the stop hook to end", patience, func(s juju.Status) bool {
			unit, there := s.Units["master/0"]
			gone = !there
			return gone || unit.FailedHook == "stop"
		})
		return gone
	}
	h.Equal(t, "the master is gone", retry(), false)
	m.awaitShape(t, "master/0", 3, 1)

	units := m.Status().Units
	m.Destroy()
	// Juju tries a failed hook again by itself.
	h.Eventually(t, func() error { return h.Is("the master is gone", retry(), true) })
	for name, unit := range units {
		m.awaitGone(name)
		m.wantClean(t, unit.Machine)
	}
}
