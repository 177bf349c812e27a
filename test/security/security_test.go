//go:build cluster

package security

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	h "coven/test/harness"
)

const (
	master, worker = "master/0", "worker/0"
	// secret is given to the cluster in a file, a flag and a Secret. It must show nowhere in a run's output.
	secret = "hush-5d1c8e7b42"
)

const bundle = `applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 1}
  e2e: {charm: coven-e2e, num_units: 1}
relations:
  - ["master:kube-control", "worker:kube-control"]
  - ["master:kube-control", "e2e:kube-control"]
`

func TestMain(m *testing.M) { h.Main(m) }

func TestTheSecuritySuite(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), h.OnlyAddons(t))
	for _, step := range []struct {
		name string
		run  func(*testing.T, *h.Model)
	}{
		{"a new cluster passes", passesWhenNew},
		{"changes by hand fail, until they are mended", findsChangesByHand},
		{"a node that cannot be read fails", namesUnreadNode},
		{"a Secret in plain text fails", findsPlainSecret},
		{"no profile fails", failsWithNoProfile},
		{"unsafe options fail", findsUnsafeOptions},
		{"the profile cis passes with no advice", passesUnderCIS},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, m) })
	}
}

// review is one run of the suite.
type review struct {
	Passed, Failed, Skipped, Advice string
	FailedTests                     string `json:"failed-tests"`
	Log                             string `json:"local-log"`
	JUnit                           string `json:"local-junit"`
	// report is the content of Log.
	report string
}

// failsOnly runs the suite, in which exactly those checks must fail.
func failsOnly(t *testing.T, m *h.Model, want ...string) review {
	t.Helper()
	run := m.Try(nil, "run", "e2e/0", "test", "suite=security", "--format", "json")
	var tasks map[string]struct{ Results review }
	if err := json.Unmarshal([]byte(run.Stdout), &tasks); err != nil || tasks["e2e/0"].Results.Log == "" {
		t.Fatalf("the suite gave no report: %v\n%s", err, run.Output())
	}
	r := tasks["e2e/0"].Results
	r.report = read(t, r.Log)
	failed, junit := strings.Fields(r.FailedTests), read(t, r.JUnit)
	slices.Sort(failed)
	if slices.Sort(want); !slices.Equal(failed, want) || run.Code != min(len(want), 1) || strings.Count(junit, "<failure") != len(want) {
		t.Errorf("exit status %d, and these failed: %v\nwant %v\n%s", run.Code, failed, want, run.Stderr)
	}
	for _, text := range []string{run.Output(), r.report, junit} {
		if strings.Contains(text, secret) || strings.Contains(text, "PRIVATE KEY") {
			t.Errorf("a secret shows in:\n%s", text)
		}
	}
	return r
}

// shows wants each of lines in the report.
func (r review) shows(t *testing.T, lines ...string) {
	t.Helper()
	if err := h.Has(r.report, lines...); err != nil {
		t.Error(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	h.Must(t, err)
	return string(data)
}

func passesWhenNew(t *testing.T, m *h.Model) {
	r := failsOnly(t, m)
	t.Log(r.report)
	r.shows(t, "ADVICE pod-security-enforced", "master/0, worker/0: kubelet on port 10250 answers an anonymous GET /pods with 401", "encrypted with secretbox")
	h.Equal(t, "skipped checks and advice", r.Skipped+" "+r.Advice, "0 5")
	m.AwaitMessage(t, "e2e/0", "last run: security succeeded ("+r.Passed+" passed)")
	h.Eventually(t, func() error {
		return h.Is("the run's namespaces", m.Kubectl(t, "get", "namespaces", "-l", "app.kubernetes.io/managed-by=coven-e2e", "-o", "name"), "")
	})
}

func namesUnreadNode(t *testing.T, m *h.Model) {
	m.Sh(t, worker, "systemctl stop coven-worker")
	defer m.Settle(t)
	defer m.Sh(t, worker, "systemctl start coven-worker")
	failsOnly(t, m, "nodes-read").shows(t, "fault worker/0: cannot reach its agent", "INCOMPLETE kubelet-anonymous", "PASS api-anonymous")
}

func passesUnderCIS(t *testing.T, m *h.Model) {
	configure(t, m, "master", "profile=cis", "--reset", "api-extra-args,controller-manager-extra-args,scheduler-extra-args,disable-admission-plugins,audit-policy,extra-files")
	configure(t, m, "worker", "--reset", "kubelet-extra-config,kubelet-extra-args")
	r := failsOnly(t, m)
	r.shows(t, "refused by Pod Security", "seccompDefault: true")
	h.Equal(t, "skipped checks and advice", r.Skipped+" "+r.Advice, "0 0")
	m.Run(t, "run", "e2e/0", "test")
}
