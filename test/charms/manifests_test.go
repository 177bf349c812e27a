//go:build cluster

package charms

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
	h "coven/test/harness"
)

// packManifests makes the masters' resource from the texts of its files.
func packManifests(t *testing.T, files map[string]string) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "manifests.tar.gz")
	args := []string{"-czf", archive}
	for name, text := range files {
		args = append(args, "-C", filepath.Dir(h.File(t, name, text)), name)
	}
	h.Must(t, exec.CommandContext(t.Context(), "tar", args...).Run())
	return archive
}

func TestNamedSetsComeAsAResource(t *testing.T) {
	configMap := func(name string, bytes int) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {given: 'yes'}}, data: {a: a%s}}\n", name, strings.Repeat("a", bytes))
	}
	var large string
	for i := range 32 {
		large += configMap(fmt.Sprint("large-", i), 512<<10)
	}
	const count = "kubectl get configmaps -l given --no-headers | wc -l"
	m := newModel(t, "3.6", 0)
	m.Deploy(h.File(t, "bundle.yaml", fmt.Sprintf(`
default-base: ubuntu@24.04
applications:
  master: {charm: %q, num_units: 1, resources: {payload: %q}}
`, charmFile("master"), packed(payload.ArchiveName))))
	m.awaitStatus("master/0", "active", "")

	m.step(t, "attach", func(t *testing.T, m model) {
		m.AttachResource("master", catalog.ManifestsResource, packManifests(t, map[string]string{"large.yaml": large, "small.yaml": configMap("small", 1)}))
		m.await(t, "master/0", count, "33")
	})
	m.step(t, "a broken file changes nothing", func(t *testing.T, m model) {
		m.AttachResource("master", catalog.ManifestsResource, packManifests(t, map[string]string{"small.yaml": "kind: ConfigMap"}))
		m.awaitStatus("master/0", "blocked", "option extra-manifests.small of master: line 1")
		h.Equal(t, "the ConfigMaps", m.sh(t, "master/0", count), "33")
	})
	m.step(t, "a deletion waits for apply", func(t *testing.T, m model) {
		m.AttachResource("master", catalog.ManifestsResource, packManifests(t, map[string]string{"large.yaml": large}))
		m.awaitStatus("master/0", "active", "not applied")
		h.Contains(t, fmt.Sprint(m.run(t, "master/leader", "plan", nil).Results), "delete ConfigMap small")
		h.Equal(t, "the ConfigMaps", m.sh(t, "master/0", count), "33")
		m.run(t, "master/leader", "apply", nil)
		m.await(t, "master/0", count, "32")
	})
}
