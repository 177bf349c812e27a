//go:build cluster

package cluster

import (
	"bufio"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/cli/status"
	h "coven/test/harness"
)

// TestCore shares one cluster between its steps, each of which leaves it well.
func TestCore(t *testing.T) {
	m := h.New(t)
	h.Step(t, "ComesUpThoughTheCommandIsKilled", m, comesUpAlone)
	h.Step(t, "ShowsRelationData", m, showsRelationData)
	h.Step(t, "ServesTheExample", m, servesExample)
	h.Step(t, "DeployingAgainChangesNothing", m, deploysAgain)
	h.Step(t, "TemplatePatchReachesTheLiveObject", m, patchIsLive)
	h.Step(t, "PutsBackCoreDNS", m, putsBackCoreDNS)
	h.Step(t, "E2EFailsWhenDNSIsBroken", m, e2eFailsOnDNS)
	h.Step(t, "E2ENamesThePairThatCannotTalk", m, e2eNamesPair)
	h.Step(t, "HealsServicesFilesAndRoutes", m, heals)
	h.Step(t, "RunsPhasesByHand", m, runsPhases)
	h.Step(t, "PreflightReportsAllFailures", m, preflightReports)
	h.Step(t, "ServesMetricsAndHealth", m, servesMetrics)
	h.Step(t, "WorkerCannotOverstepItsGrant", m, workerStaysInGrant)
	h.Step(t, "LogsHoldNoSecret", m, logsHoldNoSecret)
	h.Step(t, "PausesResumesAndRestarts", m, runsActions)
	h.Step(t, "RelationsTakeEffectLive", m, relatesLive)
	h.Step(t, "AddsWorkersWithTheLoadedImage", m, addsWorkers)
	h.Step(t, "RemovalKeepsToBudgets", m, removesWithinBudget)
	h.Step(t, "RemovedUnitIsNotLetBackIn", m, keepsRemovedOut)
	h.Step(t, "RefusesToRemoveTheLastMaster", m, keepsLastMaster)
	h.Step(t, "StatusAnswersWithoutTheMaster", m, answersWithoutMaster)
}

func comesUpAlone(t *testing.T, m *h.Model) {
	cmd := m.Command(t.Context(), "deploy", h.Bundle("core"))
	stderr, err := cmd.StderrPipe()
	h.Must(t, err)
	h.Must(t, cmd.Start())
	var said strings.Builder
	for lines := bufio.NewScanner(stderr); strings.Count(said.String(), "agent installed") < 4 && lines.Scan(); {
		said.WriteString(lines.Text() + "\n")
	}
	h.Must(t, cmd.Process.Kill())
	if err := cmd.Wait(); cmd.ProcessState.Exited() {
		t.Fatalf("deploy ended by itself (%v):\n%s", err, &said)
	}
	// Status changes nothing, where "coven wait" might finish the job.
	h.Eventually(t, func() error {
		for name, app := range m.Status(t).Applications {
			if app.Status.Current != "active" {
				return fmt.Errorf("%s is %+v", name, app.Status)
			}
		}
		return nil
	})
	h.Equal(t, "nodes", m.Nodes(t), "master-0 worker-0 worker-1")
	h.Equal(t, "nodes at v1.37", strings.Count(m.Kubectl(t, "get", "nodes"), " v1.37."), 3)
	h.Contains(t, m.Run(t, "models"), "default", "available")
	h.Contains(t, m.Sh(t, "worker/0", "systemctl show coven-worker -p Type -p WatchdogUSec"), "Type=notify", "WatchdogUSec=30s")
}

func showsRelationData(t *testing.T, m *h.Model) {
	var shown map[string]status.Details
	h.Must(t, json.Unmarshal([]byte(m.Run(t, "show-unit", "worker/0", "--format", "json")), &shown))
	control, cni := shown["worker/0"].Relations[0], shown["worker/0"].Relations[1]
	h.Equal(t, "endpoints", control.Endpoint+" "+cni.Endpoint, "kube-control cni")
	h.Equal(t, "CA", strings.TrimSpace(control.Related["master/0"].Data.CA), m.Sh(t, "master/0", "cat /etc/kubernetes/pki/ca.crt"))
	h.Equal(t, "subnet", cni.Local.Data.Subnet.String(), m.Kubectl(t, "get", "node", "worker-0", "-o", "jsonpath={.spec.podCIDR}"))
	h.Equal(t, "peers on cni", len(cni.Related), 2)
}

func get(url string) (string, error) {
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 3 * time.Second}).Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.Status + "\n" + string(body), err
}

func servesExample(t *testing.T, m *h.Model) {
	example := filepath.Join(h.Top, "docs", "examples", "hello.yaml")
	m.Kubectl(t, "apply", "-f", example)
	m.Kubectl(t, "rollout", "status", "deployment/hello", "--timeout=2m")
	for _, unit := range []string{"master/0", "worker/0", "worker/1"} {
		url := fmt.Sprintf("http://%s:30080", m.Unit(t, unit).Address)
		h.Eventually(t, func() error {
			body, err := get(url)
			return h.Has(fmt.Sprint(body, err), "Hello from hello-")
		})
	}
	m.Kubectl(t, "delete", "-f", example, "--cascade=foreground")
}

func deploysAgain(t *testing.T, m *h.Model) {
	before := m.Containers(t, "master/0")
	m.Run(t, "deploy", h.Bundle("core"))
	h.Equal(t, "revision", m.Status(t).Model.Revision, 1)
	h.Equal(t, "the master's containers", m.Containers(t, "master/0"), before)
	h.Contains(t, m.Run(t, "deploy", h.Bundle("ha"), "--dry-run"), "add units to master: 2")
	fixed := h.File(t, "fixed.yaml", "applications: {master: {options: {dns_domain: other}}}")
	h.Contains(t, m.Fail(t, 1, "deploy", h.Bundle("ha"), "--overlay", fixed), "cannot change once the cluster is founded")
	h.Equal(t, "masters", len(m.Units(t, "master")), 1)
}

type junit struct {
	Suites []struct {
		Tests    int `xml:"tests,attr"`
		Failures int `xml:"failures,attr"`
	} `xml:"testsuite"`
}

// runE2E runs the action, and checks its results against its JUnit file.
func runE2E(t *testing.T, m *h.Model, params ...string) (r h.Result, message string) {
	t.Helper()
	r = m.Try(nil, append([]string{"run", "e2e/0", "test", "--format", "json"}, params...)...)
	var tasks map[string]struct {
		Message string
		Results struct{ Failed, JUnit string }
	}
	if err := json.Unmarshal([]byte(r.Stdout), &tasks); err != nil {
		t.Fatalf("%v in:\n%s", err, r.Output())
	}
	task := tasks["e2e/0"]
	var report junit
	h.Must(t, xml.Unmarshal([]byte(m.Run(t, h.Exec("e2e/0", "cat", task.Results.JUnit)...)), &report))
	h.Equal(t, "failures in JUnit", fmt.Sprint(report.Suites[0].Failures), task.Results.Failed)
	// The action waits for its pods to go; the empty namespace follows them.
	h.Equal(t, "the action left pods", strings.Contains(m.Kubectl(t, "get", "pods", "-A"), "coven-e2e"), false)
	h.Eventually(t, func() error {
		return h.Is("the action left a namespace", strings.Contains(m.Kubectl(t, "get", "namespaces"), "coven-e2e"), false)
	})
	return r, task.Message
}

func passE2E(t *testing.T, m *h.Model) {
	t.Helper()
	passE2EWith(t, m, "network-policy: passed")
}

// passE2EWith takes the line that the check of policies must log.
func passE2EWith(t *testing.T, m *h.Model, policies string) {
	t.Helper()
	r, _ := runE2E(t, m)
	h.Must(t, r.Err())
	h.Contains(t, r.Stderr, "pod-to-pod: passed", "dns: passed", policies)
}

func e2eFailsOnDNS(t *testing.T, m *h.Model) {
	// The masters would mend CoreDNS itself, so its traffic is dropped.
	for _, unit := range []string{"master/0", "worker/0", "worker/1"} {
		m.Sh(t, unit, `nft 'table ip fault { chain c { type filter hook forward priority -10; meta l4proto { tcp, udp } th dport 53 drop; }; }'`)
		defer m.Sh(t, unit, "nft delete table ip fault")
	}
	r, message := runE2E(t, m, "check-timeout=15")
	h.Equal(t, "exit status", r.Code, 1)
	h.Contains(t, message, "dns")
	h.Contains(t, r.Stderr, "pod-to-pod: passed")
}

func e2eNamesPair(t *testing.T, m *h.Model) {
	m.Sh(t, "worker/0", fmt.Sprintf(`nft 'table ip fault { chain c { type filter hook input priority 0; ip saddr %s udp dport 4789 drop; }; }'`, m.Unit(t, "worker/1").Address))
	defer m.Sh(t, "worker/0", "nft delete table ip fault")
	r, message := runE2E(t, m, "check-timeout=15")
	h.Equal(t, "exit status", r.Code, 1)
	h.Contains(t, message, "from worker-0 to worker-1", "from worker-1 to worker-0")
	if strings.Contains(message, "from master-0 to worker") {
		t.Errorf("a pair that can talk is blamed:\n%s", message)
	}
}
