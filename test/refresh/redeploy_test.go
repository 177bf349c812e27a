//go:build cluster

package refresh

import (
	"testing"

	h "coven/test/harness"
)

// redeploys works on a model whose ledger does not say what its bundle set.
func redeploys(t *testing.T, m *h.Model) {
	file, revision := h.File(t, "bundle.yaml", bundle), m.Status(t).Model.Revision
	bare := h.File(t, "bare.yaml", "applications:\n  master:\n    options:\n")
	h.Contains(t, m.Fail(t, 1, "deploy", file, "--overlay", bare),
		"keeps what the bundle lacks: option sysctl of master", "delete Secret default/given", "credentials for registry registry.example.com", "not confirmed")

	r := m.Try(nil, "deploy", file)
	h.Must(t, r.Err())
	h.Contains(t, r.Stderr, "matches the bundle", "option sysctl of master", "option "+newOption(t).Name+" of master")
	h.Equal(t, "the revision", m.Status(t).Model.Revision, revision)
	m.Kubectl(t, "get", "secret", "given")
}
