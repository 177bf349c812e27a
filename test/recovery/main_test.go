//go:build cluster

package recovery

import (
	"encoding/json"
	"fmt"
	"testing"

	h "coven/test/harness"
)

const passphrase = "correct horse; $(battery) staple"

func TestMain(m *testing.M) { h.Main(m) }

func bundle(t *testing.T, masters, workers int) string {
	t.Helper()
	return h.File(t, "bundle.yaml", fmt.Sprintf(`
applications:
  master: {charm: coven-master, num_units: %d}
  worker: {charm: coven-worker, num_units: %d}
relations:
  - ["master:kube-control", "worker:kube-control"]
`, masters, workers))
}

// act runs an action that must succeed, and returns one of its results.
func act(t *testing.T, m *h.Model, result, unit string, words ...string) string {
	t.Helper()
	var tasks map[string]struct{ Results map[string]any }
	h.Must(t, json.Unmarshal([]byte(m.Run(t, append([]string{"run", "--format", "json", unit}, words...)...)), &tasks))
	value, _ := tasks[unit].Results[result].(string)
	return value
}

func awaitNodes(t *testing.T, m *h.Model, want string) {
	t.Helper()
	h.Eventually(t, func() error { return h.Is("nodes", m.Nodes(t), want) })
}

// marks lists which of the named ConfigMaps exist.
func marks(t *testing.T, m *h.Model, names ...string) (found string) {
	t.Helper()
	h.Eventually(t, func() error {
		r := m.Try(nil, append([]string{"kubectl", "--", "get", "configmap", "--ignore-not-found", "--request-timeout=5s", "-o", "name"}, names...)...)
		found = r.Stdout
		return r.Err()
	})
	return found
}
