package security

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"coven/shared/catalog"
)

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.8000s", part, text)
		}
	}
}

func TestALargeClustersFindingsAreGrouped(t *testing.T) {
	c := soundCluster()
	for i := 1; i <= 1000; i++ {
		n := soundWorker(fmt.Sprint("worker/", i))
		n.Kubelet.PodPidsLimit = nil
		c.Nodes, c.LegacyTokens = append(c.Nodes, n), append(c.LegacyTokens, fmt.Sprint("ci/robot\nPASS ", i))
	}
	report := Judge(c, catalog.DefaultProfile)
	contains(t, report.Brief(), `FAIL pod-processes: A pod cannot use up a node's process IDs
    fault worker/1, worker/2, worker/3, worker/4, worker/5, worker/6 and 994 more: the kubelet has podPidsLimit: -1
    ok    master/0, worker/0: the kubelet has podPidsLimit: 8192
    fix   Set the masters' option profile`, "Secret ci/robot PASS 1 holds", "and 994 more in the log")
	if size := len(report.Brief() + report.Err().Error()); size > 20<<10 {
		t.Errorf("the brief report has %d bytes", size)
	}
	contains(t, report.Full(), "worker/999, worker/1000: the kubelet has podPidsLimit: -1", "PASS 1000 holds")
	for _, check := range Checks {
		contains(t, report.Full(), check.Fix)
	}
}

func TestJUnitHasEachOutcomeWithItsEvidence(t *testing.T) {
	c := soundCluster()
	c.Nodes[0].PrivilegedPod, c.Nodes[1].Problems = Admission{Warned: true}, []string{"cannot reach its agent"}
	c.Privileged = []string{"ingress"}
	junit, err := Judge(c, catalog.DefaultProfile).JUnit()
	if err != nil {
		t.Fatal(err)
	}
	contains(t, string(junit), fmt.Sprintf(`tests="%d" failures="1"`, len(Checks)), `<failure message="worker/0: cannot reach its agent">`,
		`<skipped message="could not see every node">`, `<skipped message="advice: master/0: the dry run`, "worker/0: not read",
		"namespace ingress allows privileged pods", "3 Secrets encrypted with secretbox")
}

func TestTheManualListsEveryCheck(t *testing.T) {
	page, err := os.ReadFile("../../../docs/security-checks.md")
	if err != nil {
		t.Fatal(err)
	}
	_, list, _ := strings.Cut(string(page), "\n## The checks\n")
	usual, cis, _ := strings.Cut(list, "\n### What the profile cis adds\n")
	cis, _, _ = strings.Cut(cis, "\n## ")
	row := regexp.MustCompile("(?m)^\\| `([^`]+)` \\| ([^|]+) \\|")
	var got, want []string
	for i, part := range []string{usual, cis} {
		for _, match := range row.FindAllStringSubmatch(part, -1) {
			got = append(got, fmt.Sprint(match[1], ": ", match[2], "; only cis: ", i == 1))
		}
	}
	for _, check := range Checks {
		want = append(want, fmt.Sprint(check.Name, ": ", check.Rule, "; only cis: ", check.OnlyCIS))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the code (-) and the page (+) differ:\n%s", diff)
	}
}
