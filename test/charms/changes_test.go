//go:build cluster

package charms

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
	h "coven/test/harness"
	"coven/test/juju"
)

var pair = []string{"master/0", "worker/0"}

// deployPair deploys a master and a worker on a packed payload.
func (m model) deployPair(t *testing.T, archive string) {
	t.Helper()
	m.Deploy(h.File(t, "pair.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %[1]q, num_units: 1, resources: {payload: %[3]q}}
  worker: {charm: %[2]q, num_units: 1, resources: {payload: %[3]q}}
relations: [[master, worker]]
`, charmFile("master"), charmFile("worker"), archive)))
	m.WaitActive(patience)
	m.awaitShape(t, "master/0", 2, 1)
}

// traces holds the process of each component and the digest of each file of
// Kubernetes' configuration, as "UNIT restart COMPONENT" and "UNIT change PATH".
type traces map[string]string

func (m model) traces(t *testing.T) traces {
	t.Helper()
	all := traces{}
	for _, unit := range pair {
		out := m.sh(t, unit, `
			for s in kubelet containerd coven-api-proxy; do echo "$(systemctl show -P MainPID $s) restart $s"; done
			for p in etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do echo "$(pidof $p | tr ' ' ,)- restart $p"; done
			find /etc/kubernetes /etc/systemd/system /var/lib/kubelet/config.yaml -type f -exec sha256sum {} + | sed 's/  / change /'`)
		for line := range strings.Lines(out) {
			value, what, _ := strings.Cut(strings.TrimSpace(line), " ")
			all[unit+" "+what] = value
		}
	}
	return all
}

// since lists what has happened since an earlier look.
func (now traces) since(before traces) string {
	all := maps.Clone(before)
	maps.Copy(all, now)
	return strings.Join(slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(what string) bool { return now[what] == before[what] }), "\n")
}

// planned lists what a plan says of the nodes, in the words of since.
func planned(plan string) string {
	var unit string
	var all []string
	for line := range strings.SplitSeq(plan, "\n") {
		if what, indented := strings.CutPrefix(line, "  "); indented {
			all = append(all, unit+" "+what)
		} else {
			unit = strings.TrimSuffix(line, ":")
		}
	}
	slices.Sort(all)
	return strings.Join(all, "\n")
}

func (m model) wantFailure(t *testing.T, action string, params map[string]string, message string) {
	t.Helper()
	if task := m.Run("master/leader", action, params); task.Status != "failed" || !strings.Contains(task.Stderr, message) {
		t.Errorf("%s %v does not fail with %q: %+v", action, params, message, task)
	}
}

func (m model) revision(t *testing.T) string {
	t.Helper()
	return m.run(t, "master/leader", "history", nil).Results["revision"]
}

// runHooks returns when each unit has offered Juju's options once more.
func (m model) runHooks() {
	for _, unit := range pair {
		m.UpdateStatus(unit)
	}
	m.WaitActive(patience)
}

func (m model) awaitNothingHeld() {
	m.Wait("the status to show nothing held", patience, func(s juju.Status) bool {
		return !strings.Contains(s.Units["master/0"].Message+s.Units["worker/0"].Message, "apply action")
	})
	m.WaitActive(patience)
}

// awaitPodLimit asks the API, which has it from the worker's running kubelet.
func (m model) awaitPodLimit(t *testing.T, want string) {
	t.Helper()
	m.await(t, "master/0", "kubectl get node "+m.sh(t, "worker/0", "hostname")+" -o 'jsonpath={.status.capacity.pods}'", want)
	m.WaitActive(patience)
}

func TestChanges(t *testing.T) {
	m := newModel(t, "3.6", 0)
	m.step(t, "deploy", func(t *testing.T, m model) { m.deployPair(t, packed(payload.ArchiveName)) })
	m.step(t, "hold, plan and apply", appliesWhatWasPlanned)
	m.step(t, "roll back", rollsBackForGood)
	m.step(t, "options that switch off auditing are held", holdsALoss)
	m.step(t, "halt on a bad flag", haltsOnABadFlag)
	m.step(t, "refresh to a new default", refreshesToANewDefault)
}

func appliesWhatWasPlanned(t *testing.T, m model) {
	before := m.traces(t)
	m.wantFailure(t, "apply", nil, "nothing is held")
	m.Configure("master", map[string]string{"hold-changes": "true"})
	m.Configure("worker", map[string]string{"kubelet-extra-args": "max-pods=50"})
	m.awaitStatus("master/0", "active", "Juju has options for worker that are not applied")
	m.awaitStatus("worker/0", "active", "new options wait for the apply action of master")
	stale := m.run(t, "master/leader", "plan", nil).Results

	m.Configure("worker", map[string]string{"kubelet-extra-args": "max-pods=60"})
	m.runHooks()
	plan := m.run(t, "master/leader", "plan", nil).Results
	t.Logf("the plan:\n%s\n%s", plan["changes"], plan["plan"])
	h.Equal(t, "the changes", plan["changes"], `change kubelet-extra-args of worker from "" to "max-pods=60"`)
	h.Contains(t, planned(plan["plan"]), "worker/0 restart kubelet")
	m.wantFailure(t, "apply", map[string]string{"plan": stale["id"]}, "is out of date")
	h.Equal(t, "the revision", m.revision(t), stale["revision"])
	h.Equal(t, "what happened during the hold", m.traces(t).since(before), "")

	applied := m.run(t, "master/leader", "apply", map[string]string{"plan": plan["id"]}).Results
	m.awaitPodLimit(t, "60")
	m.awaitNothingHeld()
	h.Equal(t, "what happened", m.traces(t).since(before), planned(plan["plan"]))
	history := strings.Split(m.run(t, "master/leader", "history", nil).Results["history"], "\n")
	h.Contains(t, history[0], "deploy")
	h.Contains(t, history[len(history)-1], applied["revision"]+"  ", plan["changes"])
}

func rollsBackForGood(t *testing.T, m model) {
	m.Configure("master", map[string]string{"hold-changes": "false"})
	m.runHooks()
	good := map[string]string{"revision": m.revision(t)}
	m.Configure("worker", map[string]string{"kubelet-extra-args": "max-pods=70"})
	m.awaitPodLimit(t, "70")

	m.wantFailure(t, "rollback", map[string]string{"revision": "99"}, "the history has no revision 99")
	before := m.traces(t)
	plan := m.run(t, "master/leader", "rollback", map[string]string{"dry-run": "true"}).Results
	h.Contains(t, plan["changes"], `from "max-pods=70" to "max-pods=60"`)
	h.Equal(t, "the revision after a dry run", m.revision(t), plan["revision"])
	back := m.run(t, "master/leader", "rollback", good).Results
	m.awaitPodLimit(t, "60")
	m.awaitStatus("worker/0", "active", "new options wait for the apply action")
	m.runHooks()
	h.Equal(t, "the revision after later hooks", m.revision(t), back["revision"])
	h.Equal(t, "what happened", m.traces(t).since(before), planned(plan["plan"]))

	m.Configure("worker", map[string]string{"kubelet-extra-args": "max-pods=60"})
	m.awaitNothingHeld()
	h.Equal(t, "the revision once Juju agrees", m.revision(t), back["revision"])
}

func holdsALoss(t *testing.T, m model) {
	audited := map[string]string{"audit-policy": "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, verbs: [delete]}]}"}
	m.Configure("master", audited)
	m.await(t, "master/0", "grep -c delete /etc/kubernetes/options/audit-policy.json", "1")
	m.WaitActive(patience)
	revision := m.revision(t)

	m.Configure("master", map[string]string{"audit-policy": ""})
	m.awaitStatus("master/0", "active", "Juju has options for master that are not applied")
	h.Contains(t, m.run(t, "master/leader", "plan", nil).Results["plan"], "switch off auditing")
	m.wantFailure(t, "rollback", nil, "switch off auditing")
	m.Configure("master", audited)
	m.awaitNothingHeld()
	h.Equal(t, "the revision", m.revision(t), revision)
}

func haltsOnABadFlag(t *testing.T, m model) {
	const manifest = "sha256sum /etc/kubernetes/manifests/kube-apiserver.yaml"
	before, worker := m.sh(t, "master/0", manifest), m.processes(t, "worker/0")
	m.wantFailure(t, "resume-rollout", nil, "no rollout is halted")
	m.Configure("master", map[string]string{"api-extra-args": "no-such-flag=1"})
	m.awaitStatus("master/0", "blocked", "halted")
	message := m.Status().Units["master/0"].Message
	t.Log("the halt: " + message)
	h.Contains(t, message, "unknown flag: --no-such-flag", "juju run master/leader rollback")
	h.Equal(t, "the manifest", m.sh(t, "master/0", manifest), before)

	m.run(t, "master/leader", "rollback", nil)
	m.awaitStatus("master/0", "active", "Juju has options for master that are not applied")
	m.Configure("master", map[string]string{"api-extra-args": ""})
	m.awaitNothingHeld()
	m.awaitShape(t, "master/0", 2, 1)
	h.Equal(t, "the worker's processes", m.processes(t, "worker/0"), worker)
}

func refreshesToANewDefault(t *testing.T, m model) {
	before, revision := m.traces(t), m.revision(t)
	for _, role := range []catalog.Role{catalog.Master, catalog.Worker} {
		c := catalog.ForRole(role)
		c.Options = slices.Clone(c.Options)
		c.Options[slices.IndexFunc(c.Options, func(o catalog.Option) bool { return o.Name == "kubelet-extra-config" })].Default = "{podPidsLimit: 4000}"
		m.refresh(t, c)
	}
	m.awaitStatus("master/0", "active", "Juju has options for master, worker that are not applied")
	m.runHooks()
	h.Contains(t, m.run(t, "master/leader", "plan", nil).Results["changes"], "kubelet-extra-config of master", "kubelet-extra-config of worker")
	h.Equal(t, "the revision", m.revision(t), revision)
	h.Equal(t, "what happened", m.traces(t).since(before), "")
}
