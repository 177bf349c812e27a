//go:build cluster

package refresh

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	worker = "worker/0"
	bundle = `applications:
  master:
    charm: coven-master
    num_units: 2
    options:
      custom_registries: '[{"url": "https://registry.example.com", "username": "robot", "password": "hunter2"}]'
      extra-manifests: '{apiVersion: v1, kind: Secret, metadata: {name: given, namespace: default}, stringData: {word: sesame}}'
  worker: {charm: coven-worker, num_units: 1}
relations:
- [master:kube-control, worker:kube-control]
`
)

// story is a cluster that moves from the released programs to those in bin/.
type story struct {
	older, newer release
	// early is the master that is refreshed first, and late the one that leads until then.
	early, late string
	// backup was taken by the released Coven, and passphrase is the path of its passphrase.
	backup, passphrase string
	database           database
	// conflists holds each unit's CNI configuration, as the released Coven wrote it.
	conflists map[string]string
}

func TestAReleasedClusterIsRefreshedAndRestored(t *testing.T) {
	s := story{older: buildReleased(t), newer: release(filepath.Join(h.Top, "bin")), early: "master/1", late: "master/0"}
	s.backup, s.passphrase = filepath.Join(t.TempDir(), "backup"), h.File(t, "passphrase", "correct horse battery staple")

	m := h.New(t)
	s.older.run(t, m, 0, "deploy", h.File(t, "bundle.yaml", bundle), "--timeout", "5m")
	for _, addon := range []string{"daemonset/kube-proxy", "deployment/coredns"} {
		m.Run(t, "kubectl", "--", "rollout", "status", "-n", "kube-system", addon, "--timeout=3m")
	}
	s.database = guardDatabase(t, m)
	m.Run(t, "kubectl", "--", "create", "configmap", "before-the-backup")
	s.older.run(t, m, 0, "backup", "-o", s.backup, "--passphrase-file", s.passphrase)
	m.Run(t, "kubectl", "--", "create", "configmap", "after-the-backup")
	if m.Leader(t) != s.late {
		s.early, s.late = s.late, s.early
	}
	s.conflists = map[string]string{}
	for _, unit := range s.units() {
		s.conflists[unit] = conflist(t, m, unit)
	}
	h.Step(t, "one master is refreshed, and the mixed cluster takes a change", m, s.mixes)
	h.Step(t, "a broken agent is put back", m, s.putsBack)
	h.Step(t, "a refresh that was killed is finished", m, s.resumes)
	h.Step(t, "an older master leaves a newer ledger alone", m, s.givesWay)
	h.Step(t, "a unit out of reach is refreshed later, and the secrets get keyed names", m, s.finishes)
	h.Step(t, "a policy from before the refresh is enforced", m, s.enforces)
	h.Step(t, "a redeploy keeps what the released Coven set with config", m, redeploys)
	h.Step(t, "a newer file is refused untouched", m, s.refuses)
	h.Step(t, "the released Coven's backup is restored", m, s.restores)
	h.Step(t, "one command applies the new defaults", m, s.takesDefaults)
}

// footprint lists the files that Coven may write and the processes of Kubernetes,
// but for the agent's program, and the records and statuses that tell of its restart.
const footprint = `
find /etc/kubernetes /etc/containerd /etc/cni /etc/coven /etc/systemd/system /opt/coven /var/lib/coven /run/coven \
	/var/lib/kubelet/config.yaml /var/lib/kubelet/pki -type f -printf '%p %i %T@\n' 2>/dev/null |
	grep -Ev '^/opt/coven/bin/[a-z]+-agent |^/var/lib/coven/[a-z]+/(record|peers|status-log).json ' | sort
systemctl show -p Id,MainPID,InvocationID containerd kubelet coven-api-proxy
grep -sE '^(etcd|kube|coredns|pause|containerd)' /proc/[0-9]*/comm || true`

// inTheStateFolder matches the lines of a footprint that a refresh may replace.
var inTheStateFolder = regexp.MustCompile(`^/var/lib/coven/[a-z]+/(ledger|setup)\.json `)

func (s story) units() []string { return []string{s.early, s.late, worker} }

// undisturbed wants f to leave each machine's footprint as it was, and to restart
// the agents of no units but those.
func (s story) undisturbed(t *testing.T, m *h.Model, restarted []string, f func()) {
	t.Helper()
	s.compare(t, m, restarted, f, func(string, []string) bool { return false })
}

// refreshed is undisturbed for a unit that keeps a newer agent. That may add files,
// commit to the ledger, and add the policies' plugin to the CNI configuration, which the step
// enforces compares. It may rewrite no other file, and restart no process.
func (s story) refreshed(t *testing.T, m *h.Model, unit string, f func()) {
	t.Helper()
	s.compare(t, m, []string{unit}, f, func(line string, before []string) bool {
		path, _, _ := strings.Cut(line, " ")
		isFile := strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "/proc/")
		return inTheStateFolder.MatchString(line) || path == network.ConfPath || isFile && !slices.ContainsFunc(before, func(old string) bool { return strings.HasPrefix(old, path+" ") })
	})
	wantNewer(t, m, unit, true)
}

func (s story) compare(t *testing.T, m *h.Model, restarted []string, f func(), allowed func(line string, before []string) bool) {
	t.Helper()
	agent := func(unit string) string {
		return m.Sh(t, unit, "systemctl show -p InvocationID coven-"+ledger.Unit(unit).App())
	}
	before, agents := map[string]string{}, map[string]string{}
	for _, unit := range s.units() {
		before[unit], agents[unit] = m.Sh(t, unit, footprint), agent(unit)
		h.Contains(t, before[unit], "/var/lib/kubelet/config.yaml ", "/ledger.json ", "comm:kube-proxy", "Id=coven-api-proxy.service")
	}
	f()
	m.Settle(t)
	for _, unit := range s.units() {
		was := strings.Split(before[unit], "\n")
		ignored := cmpopts.IgnoreSliceElements(func(line string) bool { return allowed(line, was) })
		if diff := cmp.Diff(was, strings.Split(m.Sh(t, unit, footprint), "\n"), ignored); diff != "" {
			t.Errorf("%s was disturbed:\n%s", unit, diff)
		}
		h.Equal(t, "the agent of "+unit+" restarted", agent(unit) != agents[unit], slices.Contains(restarted, unit))
	}
}

// call is root's call to a unit's own agent. It prints the status last.
func call(t *testing.T, m *h.Model, unit, path string, flags ...string) (body, status string) {
	t.Helper()
	socket := api.SocketPath(catalog.Role(ledger.Unit(unit).App()))
	out := m.Run(t, h.Exec(unit, append([]string{"curl", "-sS", "-w", "%{http_code}", "--unix-socket", socket, "http://agent" + path}, flags...)...)...)
	return out[:len(out)-3], out[len(out)-3:]
}

func held(t *testing.T, m *h.Model, unit string) (s api.Snapshot) {
	t.Helper()
	body, _ := call(t, m, unit, api.ViewPath)
	h.Must(t, json.Unmarshal([]byte(body), &s))
	return s
}

func wantNewer(t *testing.T, m *h.Model, unit string, want bool) {
	t.Helper()
	body, _ := call(t, m, unit, api.RecordPath)
	h.Equal(t, unit+" runs the newer agent", !strings.Contains(body, releasedCommit), want)
}

func (s story) mixes(t *testing.T, m *h.Model) {
	s.refreshed(t, m, s.early, func() { wantNotice(t, s.newer.run(t, m, 0, "refresh", s.early), s.early) })
	wantNewer(t, m, worker, false)
	h.Eventually(t, func() error {
		records := held(t, m, s.early).Records
		own := records[slices.IndexFunc(records, func(r ledger.Signed) bool { return !bytes.Contains(r, []byte(releasedCommit)) })]
		same := slices.ContainsFunc(held(t, m, worker).Records, func(r ledger.Signed) bool { return bytes.Equal(r, own) })
		return h.Is("the older worker holds the newer record, byte for byte", same, true)
	})

	s.older.run(t, m, 0, "config", "master", "sysctl={net.core.somaxconn: 5001}")
	for _, unit := range []string{s.early, s.late} {
		h.Equal(t, "somaxconn of "+unit, m.Sh(t, unit, "cat /proc/sys/net/core/somaxconn"), "5001")
	}
	// The older leader made that change, so the steps that follow still have an older spec.
	h.Equal(t, "the spec has the new option", bytes.Contains(held(t, m, worker).Ledger, []byte(newOption(t).Name)), false)
}

func script(onRun string) string { return "#!/bin/sh\n[ \"$1\" = run ] || exit 0\n" + onRun + "\n" }

const workerDigest = "sha256sum </opt/coven/bin/worker-agent"

func (s story) putsBack(t *testing.T, m *h.Model) {
	program := m.Sh(t, worker, workerDigest)
	s.undisturbed(t, m, nil, func() {
		out := s.newer.withWorker(t, "\x7fELF for another processor").run(t, m, 1, "refresh", worker)
		h.Contains(t, out, "cannot refresh worker/0: cannot run", "worker-agent is as it was")
	})
	s.undisturbed(t, m, []string{worker}, func() {
		out := s.newer.withWorker(t, script("echo 'ERROR it has a flaw' >&2; exit 1")).run(t, m, 1, "refresh", worker)
		h.Contains(t, out, "cannot refresh worker/0", "it has a flaw", "The old one is back, and runs")
	})
	h.Equal(t, "the program", m.Sh(t, worker, workerDigest), program)
}

func (s story) resumes(t *testing.T, m *h.Model) {
	s.refreshed(t, m, worker, func() {
		cmd := s.newer.withWorker(t, script("touch /tmp/hung; exec sleep 600")).command(t, m, "refresh", worker)
		h.Must(t, cmd.Start())
		h.Eventually(t, func() error { return m.TrySh(worker, "test -e /tmp/hung").Err() })
		h.Must(t, cmd.Process.Kill())
		h.Contains(t, fmt.Sprint(cmd.Wait()), "killed")
		h.Contains(t, s.newer.run(t, m, 0, "refresh", worker), "taking back a refresh that was cut short", "agent replaced")
	})
}

func (s story) givesWay(t *testing.T, m *h.Model) {
	option := newOption(t)
	propose := func(master, value string) (body, status string) {
		return call(t, m, master, api.ProposalsPath, "-d",
			`{"configure":{"app":"worker","role":"worker","options":{"sysctl":"{net.core.somaxconn: `+value+`}"}}}`)
	}
	body, status := propose(s.early, "5002")
	h.Equal(t, "status of "+body, status, "200")
	h.Eventually(t, func() error { return h.Is("the leader", m.Leader(t), s.early) })
	m.Settle(t)
	h.Equal(t, "somaxconn", m.Sh(t, worker, "cat /proc/sys/net/core/somaxconn"), "5002")
	ledgerText := string(held(t, m, s.late).Ledger)
	h.Contains(t, ledgerText, fmt.Sprintf("%q:%q", option.Name, *option.Before), plainDigest)
	// The released Coven cuts its list of unknown options short, and this one comes first.
	const unknown = "option " + catalog.OptAllowPublicAddresses
	h.Contains(t, m.Run(t, "status"), unknown, "coven refresh")

	body, status = propose(s.late, "5003")
	h.Equal(t, "status of "+body, status, "503")
	h.Contains(t, body, unknown, "use a newer Coven")
	h.Equal(t, "the ledger is as it was", string(held(t, m, s.early).Ledger) == ledgerText, true)
	h.Contains(t, s.older.run(t, m, 1, "refresh"), "use a newer Coven")
}

func (s story) finishes(t *testing.T, m *h.Model) {
	// Only the agent is cut off: without one of two masters, etcd would stop.
	cut := fmt.Sprintf("nft add table inet cut '{ chain in { type filter hook input priority 0; tcp dport %d drop; }; }'",
		catalog.ForRole(catalog.Master).Ports.API)
	s.undisturbed(t, m, nil, func() {
		m.Sh(t, s.late, cut)
		h.Contains(t, s.newer.run(t, m, 1, "refresh"), s.late+" is out of reach", worker+": agent up to date", "When they are back, run: coven -m default refresh")
		m.Sh(t, s.late, "nft delete table inet cut")
	})
	s.refreshed(t, m, s.late, func() {
		out := s.newer.run(t, m, 0, "refresh")
		// The spec has the policies' option by now, and one master still does not enforce them.
		wantNotice(t, out, s.late)
		h.Contains(t, out, "change "+newOption(t).Name+" of master", "The agents' plan", "coven -m default apply-defaults")
		h.Eventually(t, func() error { return wantKeyed(t, m) })
		out = s.newer.run(t, m, 0, "refresh")
		h.Equal(t, "units that are up to date", strings.Count(out, "up to date"), len(s.units()))
		h.Equal(t, "the policies are named again", strings.Contains(out, "NetworkPolicies"), false)
	})
	h.Equal(t, "the option", m.Run(t, "config", "master", newOption(t).Name), *newOption(t).Before)
}

const plainDigest = "secret-sha256:"

func wantKeyed(t *testing.T, m *h.Model) error {
	ledgerText := string(held(t, m, worker).Ledger)
	return errors.Join(h.Has(ledgerText, "secret-hmac:"), h.Is("the worker reads a plain digest", strings.Contains(ledgerText, plainDigest), false))
}

func (s story) restores(t *testing.T, m *h.Model) {
	// One master is quicker to replace, and to roll out to.
	m.Run(t, "remove-unit", s.late, "--no-prompt")
	out := s.newer.run(t, m, 0, "restore", s.backup, "--passphrase-file", s.passphrase, "--force", "--timeout", "4m")
	h.Equal(t, "a secret is lost", strings.Contains(out, "is lost"), false)

	names := m.Run(t, "kubectl", "--", "get", "configmaps,secrets", "-o", "name")
	h.Contains(t, names, "configmap/before-the-backup", "secret/given")
	h.Equal(t, "a later write is there", strings.Contains(names, "after-the-backup"), false)
	m.Run(t, "kubectl", "--", "create", "configmap", "after-the-restore")
	// The backup names its secrets by plain digests, and the surviving worker's ledger by keyed ones.
	h.Must(t, wantKeyed(t, m))
	h.Contains(t, m.Sh(t, "master/2", "cat /etc/kubernetes/registries/registry.example.com/hosts.toml"), base64.StdEncoding.EncodeToString([]byte("robot:hunter2")))
}

func (s story) takesDefaults(t *testing.T, m *h.Model) {
	h.Contains(t, s.newer.run(t, m, 0, "apply-defaults", "--timeout", "4m"), "New models run metrics-server, which this model's payload lacks", "upgrade --payload")
	h.Equal(t, "the option", m.Run(t, "config", "master", newOption(t).Name), newOption(t).Default)
	h.Equal(t, "refresh still offers defaults", strings.Contains(s.newer.run(t, m, 0, "refresh"), "apply-defaults"), false)
}

func (s story) refuses(t *testing.T, m *h.Model) {
	const state = "find /var/lib/coven -type f -exec sha256sum {} + | sort"
	// Damage to this file has the agent get a new certificate.
	file := m.Sh(t, worker, "ls /var/lib/coven/worker/credentials/*.json | head -n 1")
	before := m.Sh(t, worker, "systemctl stop coven-worker; sed -i s,coven/v1,coven/v2, "+file+"; "+state)
	m.Sh(t, worker, "systemctl start --no-block coven-worker")
	h.Eventually(t, func() error {
		return h.Has(m.Sh(t, worker, "journalctl -o cat -u coven-worker"), "cannot read "+file, "use a newer Coven")
	})
	h.Contains(t, m.Fail(t, 1, h.Exec(worker, host.Bin("worker-agent"), "uninstall")...), "use a newer Coven")
	h.Equal(t, "the unit's state", m.Sh(t, worker, state), before)
	m.Sh(t, worker, "sed -i s,coven/v2,coven/v1, "+file)
	m.Settle(t)

	view := host.Secret(filepath.Join(m.Dir(), "view.json"), nil)
	original, err := os.ReadFile(view.Path)
	h.Must(t, err)
	view.Data = bytes.Replace(original, []byte("coven/v1"), []byte("coven/v2"), 1)
	h.Must(t, view.Write())
	defer func() { h.Must(t, host.Secret(view.Path, original).Write()) }()
	for _, args := range [][]string{{"status"}, {"refresh"}, {"destroy-model", "default", "--no-prompt"}} {
		h.Contains(t, m.Fail(t, 1, args...), view.Path, "use a newer Coven")
	}
	h.Equal(t, "view.json is untouched", view.Matches(), true)
}
