//go:build cluster

package extras

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	h "coven/test/harness"
)

// published joins files of a module that operators.txt lists, as YAML documents.
func published(t *testing.T, project, pattern string) (text string) {
	t.Helper()
	cache, err := exec.CommandContext(t.Context(), "go", "env", "GOMODCACHE").Output()
	h.Must(t, err)
	modules, err := os.ReadFile("operators.txt")
	h.Must(t, err)
	for module := range strings.FieldsSeq(string(modules)) {
		if !strings.Contains(module, "/"+project+"@") {
			continue
		}
		files, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(cache)), module, pattern))
		h.Must(t, err)
		for _, file := range files {
			content, err := os.ReadFile(file)
			h.Must(t, err)
			text += "\n---\n" + string(content)
		}
	}
	if text == "" {
		t.Fatalf("the module cache lacks %s of %s; \"make _operators\" fetches it", pattern, project)
	}
	return text
}

const password = "correct-horse-battery"

// largeSet is the Prometheus operator, with copies of its definitions in other groups until it passes 16 MiB.
func largeSet(t *testing.T) string {
	text := "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {word: " + password + "}}" + published(t, "prometheus-operator", "bundle.yaml")
	definitions := published(t, "prometheus-operator", "example/prometheus-operator-crd/*.yaml")
	for i := 0; len(text) < 16<<20; i++ {
		text += strings.ReplaceAll(definitions, "monitoring.coreos.com", fmt.Sprintf("copy%d.example.com", i))
	}
	return text + "\n---\n{apiVersion: monitoring.coreos.com/v1, kind: PrometheusRule, metadata: {name: rules}, spec: {groups: []}}\n"
}

func TestRealOperators(t *testing.T) {
	large := largeSet(t)
	m := h.Deploy(t, h.File(t, "bundle.yaml", fmt.Sprintf(`applications:
  master:
    charm: coven-master
    num_units: 1
    options:
      extra-manifests.postgres: include-file://%s
      extra-manifests.cert-manager: include-file://%s
`, h.File(t, "cnpg.yaml", published(t, "cloudnative-pg", "releases/cnpg-1.31.0.yaml")), h.File(t, "cert-manager.yaml", published(t, "cert-manager", "deploy/crds/*.yaml")))), h.OnlyAddons(t))
	m.Kubectl(t, "get", "crd/clusters.postgresql.cnpg.io", "crd/issuers.cert-manager.io")
	timed := func(t *testing.T, what string, args ...string) string {
		t.Helper()
		began := time.Now()
		out := m.Run(t, args...)
		t.Logf("%s took %.1f s", what, time.Since(began).Seconds())
		return out
	}

	h.Step(t, "a large set applies", m, func(t *testing.T, m *h.Model) {
		h.Contains(t, timed(t, "the plan", config(set(t, "large", large), "--dry-run")...), "create Deployment default/prometheus-operator")
		timed(t, fmt.Sprintf("applying %.1f MiB", float64(len(large))/(1<<20)), config(set(t, "large", large))...)
		m.Kubectl(t, "get", "prometheusrules.monitoring.coreos.com/rules", "crd/prometheuses.copy0.example.com")
		for _, prefix := range []string{"/coven/ledger", "/coven/history/"} {
			size, err := strconv.Atoi(strings.TrimSpace(m.Sh(t, master, "etcdctl get --prefix "+prefix+" | wc -c")))
			if t.Logf("%s takes %d bytes in etcd", prefix, size); err != nil || size == 0 || size > 64<<10 {
				t.Errorf("%s takes %d bytes: %v", prefix, size, err)
			}
		}
	})
	part(t, "it is left alone", m, func(t *testing.T, m *h.Model) {
		// Each definition is looked at once more, since the API has written its status.
		var before string
		h.Eventually(t, func() error {
			before = callsOnDefinitions(t, m)
			time.Sleep(22 * time.Second)
			return h.Is("the reads and applies of definitions", callsOnDefinitions(t, m), before)
		})
		timed(t, "changing a small set", config(set(t, "small", configMap("small", "")))...)
		t.Log(m.Sh(t, master, `pid=$(systemctl show -P MainPID coven-master); ticks() { awk '{print $14+$15}' /proc/$pid/stat; }
			from=$(ticks); sleep 30; echo "in 30 idle seconds the agent used $(($(ticks) - from))0 ms of CPU;" $(grep -E 'VmRSS|VmHWM' /proc/$pid/status)`))
		h.Equal(t, "the reads and applies of definitions", callsOnDefinitions(t, m), before)
	})
	part(t, "a dump has none of its secrets", m, func(t *testing.T, m *h.Model) {
		m.Sh(t, master, "systemd-run --wait --unit=coven-master-marker sh -c \"echo 'the marker is "+password+"'; sleep 1\"")
		dir := filepath.Join(t.TempDir(), "dump")
		timed(t, "the dump", "dump", "-o", dir)
		var all strings.Builder
		h.Must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			content, err := os.ReadFile(path)
			all.Write(content)
			return err
		}))
		h.Equal(t, "whether the marker is redacted", strings.Contains(all.String(), "the marker is [redacted]"), true)
		h.Equal(t, "whether the password shows", strings.Contains(all.String(), password), false)
	})
	part(t, "a restore and a rollback bring it back", m, func(t *testing.T, m *h.Model) {
		backup, passphrase := filepath.Join(t.TempDir(), "backup"), h.File(t, "passphrase", "a long enough passphrase")
		m.Run(t, config("--reset", "extra-manifests.large", "--no-prompt")...)
		h.Contains(t, get(m, "deployment/prometheus-operator"), "not found")
		timed(t, "the backup", "backup", "-o", backup, "--passphrase-file", passphrase)
		// Only the backup has the values from here on.
		m.Sh(t, master, "rm /var/lib/coven/master/vault/*.json")
		timed(t, "the restore", "restore", backup, "--passphrase-file", passphrase, "--force", "--timeout", "4m")
		timed(t, "the rollback", "rollback", "--no-prompt")
		m.Kubectl(t, "get", "deployment/prometheus-operator", "prometheusrules.monitoring.coreos.com/rules", "configmap/small")
	})
}

// callsOnDefinitions is the API server's count of the calls that fetch or send a whole CustomResourceDefinition.
func callsOnDefinitions(t *testing.T, m *h.Model) (counters string) {
	t.Helper()
	for line := range strings.Lines(m.Kubectl(t, "get", "--raw", "/metrics")) {
		if strings.HasPrefix(line, "apiserver_request_total{") && h.Has(line, `resource="customresourcedefinitions"`, `subresource=""`) == nil &&
			(strings.Contains(line, `verb="GET"`) || strings.Contains(line, `verb="APPLY"`)) {
			counters += line
		}
	}
	h.Contains(t, counters, "APPLY")
	return counters
}
