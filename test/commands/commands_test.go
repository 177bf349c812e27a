//go:build cluster

package commands

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"coven/cli/status"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `
applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 2}
  e2e: {charm: coven-e2e, num_units: 1, to: [worker/0]}
relations: [[master, worker], [master, e2e]]
`

// pending is made at the start, so that the other steps fill the time until it is warned of.
const pending = `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
`

func TestCommands(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), h.OnlyAddons(t))
	m.Apply(t, pending)
	// No step depends on one before it.
	for _, step := range []struct {
		name string
		run  func(*testing.T, *h.Model)
	}{
		{"ExecRunsOnEveryTarget", execRunsEverywhere},
		{"SSHRunsALineOrAShell", sshRunsALineOrAShell},
		{"SCPCopiesBothWays", func(t *testing.T, m *h.Model) { m.CopyFiles(t, "master/0", "worker/1") }},
		{"StatusAndMachinesShowWhatIsAsked", showsWhatIsAsked},
		{"RunStopsWaitingAndLeavesTheTask", runStopsWaiting},
		{"StatusLogOutlivesTheAgentAndIsIdleWithIt", keepsAStatusLog},
		{"PendingClaimAndBalancerAreWarnedOf", warnsOfWhatIsPending},
		{"RestoreRefusesAModelOtherThanTheChosen", restoreRefusesAnotherModel},
		{"SwitchChoosesTheModel", switchesModel},
		{"ServiceLogsHaveNoSecrets", redactsServiceLogs},
		{"StaticPodsLogsAreReadWithTheAPIDown", readsLogsWithTheAPIDown},
		{"ExecGoesOnPastAStoppedMachine", execGoesOnPastAStoppedMachine},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, m) })
	}
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	h.Must(t, json.Unmarshal([]byte(text), &v))
	return v
}

type task struct {
	ID, Status string
	Results    struct {
		Stdout, Stderr string
		Code           int `json:"return-code"`
	}
}

func execRunsEverywhere(t *testing.T, m *h.Model) {
	const workers = "worker/0:\nworker-0\n\nworker/1:\nworker-1"
	for _, flags := range []string{"-u worker/0 -u worker/1", "--unit worker/0,worker/1", "--application worker", "--app worker -u worker/leader"} {
		h.Equal(t, flags, m.Run(t, strings.Fields("exec "+flags+" -- uname -n")...), workers)
	}
	h.Equal(t, "two units of one machine", m.Run(t, "exec", "-a", "e2e,worker", "echo >>/tmp/runs; wc -l </tmp/runs"), "e2e/0, worker/0:\n1\n\nworker/1:\n1")

	r := m.Try(strings.NewReader("for all "), "exec", "--all", "--format", "json", `cat; uname -n; [[ $HOSTNAME != worker-1 ]] || { echo no >&2; exit 3; }`)
	h.Equal(t, "the exit status", r.Code, 1)
	tasks := decode[map[string]task](t, r.Stdout)
	h.Equal(t, "machines", len(tasks), 3)
	h.Equal(t, "the master's results", fmt.Sprint(tasks[m.Unit(t, "master/0").Machine].Results), "{for all master-0\n  0}")
	h.Equal(t, "a worker's results", fmt.Sprint(tasks[m.Unit(t, "worker/1").Machine].Results), "{for all worker-1\n no\n 3}")

	h.Contains(t, m.Fail(t, 1, "exec", "-u", "worker/0,worker/9", "touch /tmp/ran"), "no unit worker/9")
	m.Fail(t, 1, "exec", "-u", "worker/0", "test -e /tmp/ran")
	h.Contains(t, m.Fail(t, 1, "exec", "-a", "worker", "--wait", "1s", "sleep 1000"), "timed out")
}

func sshRunsALineOrAShell(t *testing.T, m *h.Model) {
	h.Equal(t, "a line", m.Run(t, "ssh", "master/leader", "uname", "-n", "|", "tr", "a-z", "A-Z"), "MASTER-0")
	h.Equal(t, "a script", m.Try(strings.NewReader("pwd; exit 4"), "ssh", m.Unit(t, "worker/0").Machine), h.Result{Stdout: "/root\n", Code: 4})
	m.UseShell(t, "worker/1", "worker-1")
}

func showsWhatIsAsked(t *testing.T, m *h.Model) {
	r := decode[status.Report](t, m.Run(t, "status", "worker", "--format", "json"))
	h.Equal(t, "applications, workers and machines", fmt.Sprint(len(r.Applications), len(r.Applications["worker"].Units), len(r.Machines)), "1 2 2")
	h.Contains(t, m.Fail(t, 1, "status", "wroker"), `did you mean "worker"`)
	h.Contains(t, m.Run(t, "machines"), m.Unit(t, "worker/0").Address.String(), "e2e/0,worker/0")
	h.Equal(t, "machines", len(decode[status.MachineList](t, m.Run(t, "machines", "--format", "json")).Machines), 3)
}

func runStopsWaiting(t *testing.T, m *h.Model) {
	// A budget holds the drain up until the test lifts it.
	m.Pod(t, "guarded", "worker-1")
	m.Apply(t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guard}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}`)
	r := m.Try(nil, "run", "worker/1", "pause", "force=true", "--wait", "2s", "--format", "json")
	h.Equal(t, "the exit status", r.Code, 1)
	h.Contains(t, r.Stderr, "timed out waiting", "show-task worker/1:1 --watch")
	h.Equal(t, "the task", decode[map[string]task](t, r.Stdout)["worker/1"].Status, "running")
	m.Kubectl(t, "delete", "pdb", "guard")
	h.Equal(t, "its end", decode[task](t, m.Run(t, "show-task", "worker/1:1", "--watch", "--format", "json")).Status, "completed")
	m.Run(t, "run", "worker/1", "resume", "--wait", "2m")
	m.Settle(t)
}

func keepsAStatusLog(t *testing.T, m *h.Model) {
	read := func() status.Log {
		return decode[status.Log](t, m.Run(t, "show-status-log", "worker/0", "--days", "1", "--format", "json"))
	}
	before := read()
	h.Equal(t, "the set-up is there", slices.ContainsFunc(before, func(e status.LogEntry) bool { return e.Status == "maintenance" }), true)
	h.Contains(t, m.Run(t, "show-status-log", "worker/0", "-n", "1"), "Time", "workload  active")
	h.Equal(t, "the file after two passes", m.Sh(t, "worker/0", `f=/var/lib/coven/worker/status-log.json; a=$(stat -c '%i %y' $f); sleep 11; [ "$a" = "$(stat -c '%i %y' $f)" ] && echo untouched`), "untouched")

	m.Sh(t, "worker/0", "systemctl stop coven-worker")
	h.Contains(t, m.Fail(t, 1, "show-status-log", "worker/0"), "debug-log --include worker/0")
	m.Sh(t, "worker/0", "systemctl start coven-worker")
	m.Settle(t)
	h.Equal(t, "the log from before the restart", fmt.Sprint(read()[:len(before)]), fmt.Sprint(before))
}

func warnsOfWhatIsPending(t *testing.T, m *h.Model) {
	h.Eventually(t, func() error {
		return h.Has(m.Run(t, "status"), "claim default/data gets no volume", "ceph-monitors", "LoadBalancer Service default/web", "load-balancer-addresses")
	})
	h.Contains(t, m.Run(t, "status", "--format", "json"), `"no-storage-class"`, `"no-load-balancer"`)
	h.Equal(t, "the master", m.Unit(t, "master/0").Workload.Current, "active")

	m.Apply(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
		hostPath: {path: /srv/data}, claimRef: {namespace: default, name: data}}}`)
	m.Kubectl(t, "patch", "service", "web", "-p", `{"spec": {"type": "NodePort"}}`)
	h.Eventually(t, func() error {
		shown := m.Run(t, "status")
		return h.Is("a warning is left", strings.Contains(shown, "default/data") || strings.Contains(shown, "default/web"), false)
	})
}

func restoreRefusesAnotherModel(t *testing.T, m *h.Model) {
	file, passphrase := t.TempDir()+"/default.backup", h.File(t, "passphrase", "a passphrase for this test")
	m.Run(t, "backup", "-o", file, "--passphrase-file", passphrase)
	t.Setenv("COVEN_MODEL", "staging")
	h.Contains(t, m.Fail(t, 2, "restore", file, "--passphrase-file", passphrase, "--force"), "is of model default, but COVEN_MODEL names staging")
}

func switchesModel(t *testing.T, m *h.Model) {
	const nodes = "jsonpath={.items[*].metadata.name}"
	first := m.Kubectl(t, "get", "nodes", "-o", nodes)
	lone := h.File(t, "lone.yaml", `applications: {lone: {charm: coven-master, num_units: 1, options: {register-with-taints: ""}}}`)
	defer m.Run(t, "switch", "default")
	defer m.Run(t, "destroy-model", "second", "--no-prompt")
	m.Run(t, "deploy", lone, "-m", "second", "--timeout", "5m")
	m.Run(t, "switch", "second")
	h.Equal(t, "the chosen model", m.Run(t, "switch"), "second")
	h.Equal(t, "its nodes", m.Kubectl(t, "get", "nodes", "-o", nodes), "lone-0")
	h.Equal(t, "the nodes of the model after -m", m.Run(t, "kubectl", "-m", "default", "--", "get", "nodes", "-o", nodes), first)
}

func redactsServiceLogs(t *testing.T, m *h.Model) {
	// This key has no telling shape, so only the machine can know it for a secret.
	const key = `sed -n 's/.*"gossipKey": "\(.*\)".*/\1/p' /var/lib/coven/worker/enrolment.json`
	m.Sh(t, "worker/0", `said="it is $(`+key+`) today"
		systemd-run --quiet --wait --unit chatty --description chatty sh -c "echo '$said'; sleep 1"
		d=/var/log/pods/kube-system_chatty_0/chatter; mkdir -p $d; echo "$(date -u +%FT%TZ) stderr F $said" >$d/0.log`)
	for _, service := range []string{"chatty", "chatter"} {
		h.Equal(t, "redacted lines of "+service, strings.Count(m.Run(t, "debug-log", "--service", service), "it is [redacted] today"), 1)
	}
}

func readsLogsWithTheAPIDown(t *testing.T, m *h.Model) {
	h.Contains(t, m.Fail(t, 1, "debug-log", "--service", "apiserver"), `did you mean "kube-apiserver"`)
	h.Contains(t, m.Fail(t, 1, "debug-log", "--service", "etcd", "--include", "worker"), `has a service "etcd"`)

	screen := new(h.Screen)
	follow := m.Command(t.Context(), "debug-log", "--service", "kube-scheduler", "--replay", "--tail")
	follow.Stdout, follow.Stderr = screen, screen
	h.Must(t, follow.Start())
	const started = "Starting Kubernetes Scheduler"
	screen.Await(t, started)
	starts := strings.Count(screen.String(), started)
	m.Sh(t, "master/0", "pkill -KILL --exact kube-scheduler")
	h.Eventually(t, func() error {
		return h.Is("starts of the scheduler", strings.Count(screen.String(), started), starts+1)
	})
	h.Must(t, follow.Process.Signal(os.Interrupt))
	if err := follow.Wait(); err != nil {
		t.Errorf("%v\n%s", err, screen)
	}

	m.Sh(t, "master/0", "systemctl stop coven-master kubelet containerd; pkill -KILL --exact kube-apiserver")
	m.Fail(t, 1, "kubectl", "--", "get", "nodes", "--request-timeout=1s")
	h.Contains(t, m.Run(t, "debug-log", "--service", "kube-apiserver", "--service", "etcd", "--replay"), "master/0: ", "Serving securely", "ready to serve client requests")
	h.Equal(t, "lines", strings.Count(m.Run(t, "debug-log", "--service", "etcd", "--service", "kubelet", "-n", "7"), "\n")+1, 7)
}

func execGoesOnPastAStoppedMachine(t *testing.T, m *h.Model) {
	m.Run(t, "machine", "kill", "worker/0")
	h.Contains(t, m.Fail(t, 1, "exec", "-a", "worker", "--", "uname", "-n"), "worker/1:\nworker-1", "the command failed on worker/0", "not running")
}
