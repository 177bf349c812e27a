package monitoring

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/test/sample"
)

func withOption(t *testing.T, name, value string) ledger.Ledger {
	l := sample.Ledger(t)
	l.Spec = sample.Spec("10.1.0.0/16")
	l.Spec.Master().Options[name] = value
	return l
}

func TestChooseReader(t *testing.T) {
	for _, c := range []struct{ listed, asked, want, fault string }{
		{listed: "a", want: "a"},
		{listed: "a b", asked: "b", want: "b"},
		{listed: "a b", fault: "lists a, b; name the reader"},
		{listed: "a", asked: "../b", fault: `not "../b"`},
		{asked: "a", fault: "config master metrics-readers=prometheus"},
	} {
		got, err := ChooseReader(withOption(t, catalog.OptMetricsReaders, c.listed), c.asked)
		if c.fault != "" {
			sample.WantFault(t, err, c.fault)
		} else if err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func jobsByUnit(v relation.View) map[ledger.Unit][]Job {
	jobs := map[ledger.Unit][]Job{}
	for _, group := range Targets(v) {
		jobs[group.Labels.Instance] = append(jobs[group.Labels.Instance], group.Labels.Job)
	}
	return jobs
}

func TestTargets(t *testing.T) {
	v := relation.View{Ledger: sample.Apply(t, sample.Ledger(t), sample.Depart(false, "worker/1"))}
	master := []Job{Agent, APIServer, ControllerManager, Scheduler, Etcd, Kubelet, CAdvisor, KubeProxy}
	want := map[ledger.Unit][]Job{"master/0": master, "master/1": master, "worker/0": {Agent, Kubelet, CAdvisor, KubeProxy}, "e2e/0": {Agent}}
	if diff := cmp.Diff(want, jobsByUnit(v)); diff != "" {
		t.Error(diff)
	}

	v.Records = map[ledger.Unit]relation.Record{"master/0": {Peers: &relation.PeersBag{Term: 1}, Conditions: health.List{health.Info(health.KubeProxyOff, "dropped")}}}
	if jobs := jobsByUnit(v)["worker/0"]; slices.Contains(jobs, KubeProxy) {
		t.Errorf("without kube-proxy, a worker has the jobs %v", jobs)
	}
}

func TestFiles(t *testing.T) {
	for vip, want := range map[string][]string{
		"":            {"https://172.17.0.0:7713/targets", "https://172.17.0.1:7713/targets"},
		"172.17.0.99": {"https://172.17.0.99:7713/targets"},
	} {
		files, err := Files("/a dir", withOption(t, catalog.OptAPIVIP, vip), pki.Credential{Key: "the key", Certificate: "the certificate", CA: "the CA"})
		sample.Check(t, err)
		var config prometheusConfig
		for _, f := range files {
			if strings.Contains(string(f.Data), "the key") != (f.Mode == 0o600) {
				t.Errorf("%s has the mode %s", f.Path, f.Mode)
			}
			if f.Path == ConfigPath("/a dir", "test") {
				sample.Check(t, yaml.Unmarshal(f.Data, &config))
			}
		}
		var urls []string
		for _, d := range config.ScrapeConfigs[0].Discovery {
			urls = append(urls, d.URL)
		}
		if diff := cmp.Diff(want, urls); diff != "" {
			t.Error(diff)
		}
	}
}

func TestPanelsFillTheirLinesAndReadOneCluster(t *testing.T) {
	data, err := Dashboard()
	sample.Check(t, err)
	var d grafanaDashboard
	sample.Check(t, json.Unmarshal(data, &d))
	covered, bottom := map[[2]int]bool{}, 0
	for _, p := range d.Panels {
		at := p.GridPos
		for i := range at.W * at.H {
			cell := [2]int{at.X + i%at.W, at.Y + i/at.W}
			if covered[cell] || cell[0] >= gridWidth {
				t.Fatalf("%q does not fit at %+v", p.Title, at)
			}
			covered[cell], bottom = true, max(bottom, cell[1]+1)
		}
		for _, target := range p.Targets {
			if strings.Count(target.Expr, `{cluster="$cluster"`) != strings.Count(target.Expr, "{") {
				t.Errorf("%q reads other clusters too: %s", p.Title, target.Expr)
			}
		}
	}
	if len(covered) != bottom*gridWidth {
		t.Errorf("the panels cover %d of %d cells", len(covered), bottom*gridWidth)
	}
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	sample.Check(t, err)
	return string(data)
}

// test/monitoring has promtool run the cases. This makes sure that none is missing.
func TestEveryAlertIsTestedAndDocumented(t *testing.T) {
	var cases struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Expected  []struct{} `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	sample.Check(t, yaml.Unmarshal([]byte(read(t, "testdata/rules_test.yml")), &cases))
	fires, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range cases.Tests {
		for _, c := range test.Checks {
			fires[c.Alertname] = fires[c.Alertname] || len(c.Expected) > 0
			quiet[c.Alertname] = quiet[c.Alertname] || len(c.Expected) == 0
		}
	}
	manual := read(t, "../../docs/monitoring.md")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(rules+modelRules, -1)
	for _, match := range alerts {
		name := match[1]
		if documented := strings.Contains(manual, "`"+name+"`"); !fires[name] || !quiet[name] || !documented {
			t.Errorf("%s: fires in a test: %t; is quiet in one: %t; is in the manual: %t", name, fires[name], quiet[name], documented)
		}
	}
	if len(alerts) != len(fires) {
		t.Errorf("there are %d alerts, and tests of %d", len(alerts), len(fires))
	}
}

// A rule that names a code which no agent reports would never fire.
func TestTheRulesNameRealCodes(t *testing.T) {
	manual := read(t, "../../docs/health.md") + read(t, "../../docs/etcd.md")
	matches := regexp.MustCompile(`_condition\{[^}]*code[=!]~?"([^"]+)"`).FindAllStringSubmatch(rules, -1)
	for _, match := range matches {
		for code := range strings.SplitSeq(match[1], "|") {
			if !strings.Contains(manual, fmt.Sprintf("`%s`", code)) {
				t.Errorf("the manual has no code %s", code)
			}
		}
	}
	if len(matches) == 0 {
		t.Error("no rule names a code")
	}
}
