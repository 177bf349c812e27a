//go:build cluster

package extras

import (
	"fmt"
	"strings"
	"testing"

	h "coven/test/harness"
)

const master, worker = "master/0", "worker/0"

func TestMain(m *testing.M) { h.Main(m) }

// set is the argument of config that gives a named set a text.
func set(t *testing.T, name, text string) string {
	t.Helper()
	return "extra-manifests." + name + "=@" + h.File(t, name+".yaml", text)
}

func config(args ...string) []string { return append([]string{"config", "master"}, args...) }

func configMap(name, data string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {%s}}\n", name, data)
}

// get is all that "kubectl get" prints, whether or not it succeeds.
func get(m *h.Model, args ...string) string {
	return strings.TrimSpace(m.Try(nil, append([]string{"kubectl", "get"}, args...)...).Output())
}

func awaitOutput(t *testing.T, m *h.Model, want string, args ...string) {
	t.Helper()
	h.Eventually(t, func() error { return h.Has(get(m, args...), want) })
}

// part runs a part of a test that the later ones do not depend on.
func part(t *testing.T, name string, m *h.Model, f func(*testing.T, *h.Model)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { f(t, m) })
}
