//go:build cluster

package rollout

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"coven/shared/payload"
	h "coven/test/harness"
)

func TestChanges(t *testing.T) {
	m := h.Deploy(t, h.Bundle("ha"))
	quiet(t, m)
	h.Step(t, "TheSameBundleWritesNothing", m, sameBundle)
	h.Step(t, "MarksRestartNothing", m, marks)
	h.Step(t, "OneOfTwoChangesWins", m, race)
	h.Step(t, "APIServersRestartOneAtATime", m, apiServerFlag)
	h.Step(t, "ABadKubeletFlagStopsAtTheFirstWorker", m, badKubeletFlag)
	h.Step(t, "ABadAPIServerFlagStopsAtTheFirstMaster", m, badAPIServerFlag)
	h.Step(t, "ABudgetHaltsADrainUntilResumed", m, budget)
	h.Step(t, "ARolloutOutlivesItsLeader", m, leaderLost)
}

// sameBundle cannot move the clock, which local machines share with the host. It
// dates every file a day back, and has new agents generate their files anew.
func sameBundle(t *testing.T, m *h.Model) {
	for _, unit := range nodes {
		app, _, _ := strings.Cut(unit, "/")
		m.Sh(t, unit, "app="+app+`; systemctl stop coven-$app
			cd /var/lib/coven/$app/staging; rm -f kubelet.json etcd.json apiserver.json controllers.json
			find /var/lib/coven /etc/kubernetes /etc/containerd /var/lib/kubelet/pki -type f -exec touch -d yesterday {} +`)
	}
	before, revision := m.Snapshot(t, nodes...), m.Status(t).Model.Revision
	for _, unit := range nodes {
		app, _, _ := strings.Cut(unit, "/")
		m.Sh(t, unit, "systemctl start coven-"+app)
	}
	m.Settle(t)
	h.Contains(t, m.Run(t, "diff-bundle", h.Bundle("ha")), "matches the bundle", "nothing restarts on "+strings.Join(nodes, ", "))
	m.Run(t, "deploy", h.Bundle("ha"))
	before.Untouched(t, m)
	h.Equal(t, "revision", m.Status(t).Model.Revision, revision)
}

func marks(t *testing.T, m *h.Model) {
	h.Equal(t, "restarts", asPlanned(t, m, "config", "worker", "labels=tier=web", "register-with-taints=slow:PreferNoSchedule"), "")
	h.Contains(t, m.Kubectl(t, "get", "node", "worker-1", "-o", "yaml"), "tier: web", "key: slow")

	smaller := h.File(t, "smaller.yaml", "applications:\n  worker: {num_units: 1, options: {labels: '', register-with-taints: ''}}\n")
	h.Contains(t, m.Run(t, "diff-bundle", h.Bundle("ha"), "--overlay", smaller), `change labels of worker from "tier=web" to ""`, "more units of worker: 1")
	m.Run(t, "deploy", h.Bundle("ha"), "--overlay", smaller)
	h.Equal(t, "workers", fmt.Sprint(m.Units(t, "worker")), fmt.Sprint(workers))
	h.Contains(t, m.Run(t, "history"), "deploy", `change labels of worker from "" to "tier=web"`, `change labels of worker from "tier=web" to ""`)

	m.Run(t, "rollback", "2")
	h.Contains(t, m.Kubectl(t, "get", "node", "worker-1", "-o", "yaml"), "tier: web")
	h.Contains(t, m.Fail(t, 1, "rollback", "99"), "no revision 99")
}

// race holds both commands on their standard input, which they read after the spec.
func race(t *testing.T, m *h.Model) {
	revision := m.Status(t).Model.Revision
	var reading, running sync.WaitGroup
	results := make([]h.Result, 2)
	reading.Add(len(results))
	for i := range results {
		running.Go(func() {
			results[i] = m.Try(&barrier{value: fmt.Sprint("racer=", i), arrive: &reading}, "config", "worker", "labels=@-")
		})
	}
	running.Wait()
	winner := slices.IndexFunc(results, func(r h.Result) bool { return r.Code == 0 })
	if winner < 0 {
		t.Fatalf("neither won: %v", results)
	}
	h.Equal(t, "the loser's exit status", results[1-winner].Code, 1)
	h.Contains(t, results[1-winner].Stderr, fmt.Sprintf("made from revision %d", revision), "nothing was changed")
	h.Equal(t, "labels", m.Run(t, "config", "worker", "labels"), fmt.Sprint("racer=", winner))
	h.Equal(t, "revision", m.Status(t).Model.Revision, revision+1)
}

// barrier first gives more spaces than a pipe holds, so it goes on only once the command reads.
type barrier struct {
	value  string
	arrive *sync.WaitGroup
	given  int
}

func (b *barrier) Read(p []byte) (int, error) {
	if b.given < 128<<10 {
		b.given += len(p)
		return copy(p, strings.Repeat(" ", len(p))), nil
	}
	b.arrive.Done()
	b.arrive.Wait()
	return copy(p, b.value), io.EOF
}

func apiServerFlag(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 200*time.Millisecond)
	w.Lap(t)
	watched := watchMasters(t, m)
	restarts := asPlanned(t, m, "config", "master", "api-extra-args=event-ttl=2h")
	outages, most := watched()
	t.Log(w.Lap(t))
	h.Equal(t, "restarts", restarts, "master/0[kube-apiserver] master/1[kube-apiserver] master/2[kube-apiserver]")
	h.Equal(t, "masters that were not ready at once", most, 1)
	for i, unit := range masters {
		h.Equal(t, unit+" went away", outages[i] > 0, true)
		h.Contains(t, m.Sh(t, unit, "ps -ww -o args= -C kube-apiserver"), "--event-ttl=2h")
	}
}

// failsAtFirst sets a flag that no program has, and goes back.
func failsAtFirst(t *testing.T, m *h.Model, app, option, files, complaint string) {
	first, others := app+"/0", slices.DeleteFunc(slices.Clone(nodes), func(unit string) bool { return unit == app+"/0" })
	digests := "cat " + files + " | sha256sum"
	before, good := m.Snapshot(t, nodes...), m.Sh(t, first, digests)
	began := time.Now()
	h.Contains(t, m.Fail(t, 1, "config", app, option+"=no-such-flag=1"), first+" went back to its last good files", complaint, "rollback")
	t.Logf("the command failed after %.0f s", time.Since(began).Seconds())
	h.Equal(t, "its files", m.Sh(t, first, digests), good)
	m.AwaitMessage(t, first, "blocked", complaint)
	m.AwaitMessage(t, app+"/1", "waiting", "halted at "+first)
	h.Equal(t, "nodes", m.Nodes(t), "master-0 master-1 master-2 worker-0 worker-1")
	before.Untouched(t, m, others...)

	restored := m.Snapshot(t, nodes...)
	m.Run(t, "rollback")
	restored.Untouched(t, m)
}

func badKubeletFlag(t *testing.T, m *h.Model) {
	failsAtFirst(t, m, "worker", "kubelet-extra-args", "/etc/systemd/system/kubelet.service /var/lib/kubelet/config.yaml", "unknown flag: --no-such-flag")
}

func badAPIServerFlag(t *testing.T, m *h.Model) {
	failsAtFirst(t, m, "master", "api-extra-args", "/etc/kubernetes/manifests/* /etc/kubernetes/pki/*.*", "unknown flag: --no-such-flag")
}

func budget(t *testing.T, m *h.Model) {
	m.Apply(t, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      nodeSelector: {kubernetes.io/hostname: worker-0}
      containers: [{name: main, image: "`+payload.ToolboxImage+`"}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: keep-db}
spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}`)
	m.Kubectl(t, "rollout", "status", "deployment/db", "--timeout=2m")
	pod := m.Kubectl(t, "get", "pods", "-l", "app=db", "-o", "jsonpath={.items[0].metadata.name}")
	before := m.Snapshot(t, workers...)
	change := []string{"config", "worker", "drain-timeout=15s", "kubelet-extra-config={topologyManagerPolicy: best-effort}"}
	h.Contains(t, m.Run(t, append(change, "--dry-run")...), "drain the node", "topologyManagerPolicy", "restart kubelet")
	h.Contains(t, m.Fail(t, 1, change...), "cannot drain worker-0 in 15s", "pod default/"+pod, "budget default/keep-db", "resume-rollout")

	cordoned := func() string {
		return m.Kubectl(t, "get", "nodes", "--field-selector", "spec.unschedulable=true", "-o", "name")
	}
	h.Equal(t, "cordoned nodes", cordoned(), "")
	h.Equal(t, "the pod", m.Kubectl(t, "get", "pods", "-l", "app=db", "-o", "name"), "pod/"+pod)
	for unit, now := range before.Again(t, m) {
		// CoreDNS may have left the first node, for any other.
		files, restarts := now.Since(before[unit])
		h.Equal(t, "changes on "+unit, fmt.Sprint(files, slices.DeleteFunc(restarts, func(name string) bool { return name == "coredns" })), "[] []")
	}

	// A node that the operator has paused stays so.
	m.Kubectl(t, "delete", "poddisruptionbudget/keep-db", "deployment/db")
	m.Run(t, "run", "worker/1", "pause")
	m.Run(t, "run", "master/leader", "resume-rollout")
	m.Settle(t)
	for _, unit := range workers {
		h.Contains(t, m.Kubectl(t, "get", "--raw", "/api/v1/nodes/"+h.Node(unit)+"/proxy/configz"), `"topologyManagerPolicy":"best-effort"`)
	}
	h.Equal(t, "cordoned nodes", cordoned(), "node/worker-1")
	m.Run(t, "run", "worker/1", "resume")
}

// leaderLost stops the first worker's agent in its turn, and then kills the leader.
func leaderLost(t *testing.T, m *h.Model) {
	quiet(t, m)
	leader, before := m.Leader(t), m.Snapshot(t, workers...)
	m.Run(t, "config", "worker", "kubelet-extra-args=v=3", "--no-wait")
	m.Sh(t, "worker/0", "for i in $(seq 600); do grep -q v=3 /etc/systemd/system/kubelet.service && exec systemctl stop coven-worker; sleep 0.1; done; false")
	m.Run(t, "machine", "kill", leader)
	m.AwaitMessage(t, "worker/1", "worker/0 has the turn and does not answer")
	h.Eventually(t, func() error { return h.Is("the dead master leads", m.Leader(t) == leader, false) })
	m.AwaitMessage(t, "worker/1", "worker/0 has the turn and does not answer")
	before.Untouched(t, m, "worker/1")

	m.Sh(t, "worker/0", "systemctl start coven-worker")
	for _, unit := range workers {
		m.AwaitMessage(t, unit, "active")
		h.Contains(t, m.Sh(t, unit, "ps -ww -o args= -C kubelet"), "v=3")
	}
}
