//go:build cluster

package safety

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"coven/cli/proposal"
	h "coven/test/harness"
)

const password = "correct-horse-battery"

const byHand = `
master:
  api-extra-args: oidc-issuer-url=https://127.0.0.1:1 oidc-client-id=kubernetes
  audit-policy: |
    apiVersion: audit.k8s.io/v1
    kind: Policy
    rules: [{level: Metadata, resources: [{group: "", resources: [secrets]}]}]
  extra-manifests: |
    {apiVersion: v1, kind: Secret, metadata: {name: database, namespace: default}, stringData: {password: ` + password + `}}
`

func secretUID(t *testing.T, m *h.Model) string {
	t.Helper()
	return m.Kubectl(t, "get", "secret", "database", "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
}

func redeployKeepsOptions(t *testing.T, m *h.Model) {
	m.Run(t, "config", "master", "--file", h.File(t, "options.yaml", byHand))
	uid, revision := secretUID(t, m), m.Status(t).Model.Revision
	h.Equal(t, "the Secret exists", uid != "", true)

	r := m.Try(nil, "deploy", h.File(t, "small.yaml", small))
	h.Must(t, r.Err())
	h.Contains(t, r.Stderr, "matches the bundle", "option api-extra-args of master", "option audit-policy of master", "option extra-manifests of master")
	h.Equal(t, "the revision", m.Status(t).Model.Revision, revision)
	h.Equal(t, "the Secret", secretUID(t, m), uid)
	h.Contains(t, m.Sh(t, "master/0", "ps -ww -o args= -C kube-apiserver"), "--oidc-issuer-url=https://127.0.0.1:1", "--audit-policy-file=")
}

func bundlesOptionGoesBack(t *testing.T, m *h.Model) {
	// The value is the bundle's, and now the operator's too.
	m.Run(t, "config", "worker", "max-unavailable=2")
	less := h.File(t, "less.yaml", strings.Replace(small, "labels: tier=web, max-unavailable: 2", "", 1))
	var preview proposal.Preview
	h.Must(t, json.Unmarshal([]byte(m.Run(t, "deploy", less, "--dry-run", "--format", "json")), &preview))
	h.Equal(t, "the steps", strings.Join(preview.Steps, "; "), `change labels of worker from "tier=web" to ""`)

	m.Run(t, "deploy", less)
	h.Equal(t, "labels", m.Run(t, "config", "worker", "labels"), "")
	h.Equal(t, "max-unavailable", m.Run(t, "config", "worker", "max-unavailable"), "2")
	h.Equal(t, "the Secret exists", secretUID(t, m) != "", true)
}

func exportsWithNoDiff(t *testing.T, m *h.Model) {
	h.Equal(t, "the password shows", strings.Contains(m.Run(t, "export-bundle"), password), false)
	file, revision := filepath.Join(t.TempDir(), "exported.yaml"), m.Status(t).Model.Revision
	m.Run(t, "export-bundle", "--filename", file)
	diff := m.Run(t, "diff-bundle", file)
	h.Contains(t, diff, "matches the bundle")
	h.Equal(t, "the model has more", strings.Contains(diff, "beyond the bundle"), false)
	m.Run(t, "deploy", file)
	h.Equal(t, "the revision", m.Status(t).Model.Revision, revision)
	h.Contains(t, m.Fail(t, 1, "deploy", "-m", "other", file), "option extra-manifests has the digest", "write the value")
}

// lossesNeedAYes follows the exported bundle, which has made all three options a bundle's.
func lossesNeedAYes(t *testing.T, m *h.Model) {
	uid, bundle := secretUID(t, m), h.File(t, "small.yaml", small)
	losses := []string{"delete Secret default/database", "flag oidc-issuer-url", "switch off auditing"}
	for _, args := range [][]string{
		{"deploy", bundle},
		{"config", "master", "--reset", "api-extra-args,audit-policy,extra-manifests"},
		{"config", "master", "api-extra-args=", "audit-policy=", "extra-manifests="},
		{"rollback", "1"},
		{"run", "master/0", "rollback", "revision=1"},
	} {
		h.Equal(t, "the password shows", strings.Contains(refused(t, m, args, losses...), password), false)
	}
	h.Contains(t, m.Run(t, "deploy", bundle, "--dry-run"), losses...)
	reset := []string{"config", "master", "--reset", "extra-manifests"}
	h.Equal(t, "the exit status after a no", m.Try(strings.NewReader("n\n"), reset...).Code, 1)
	h.Equal(t, "the Secret", secretUID(t, m), uid)

	h.Must(t, m.Try(strings.NewReader("y\n"), reset...).Err())
	h.Eventually(t, func() error { return h.Is("the Secret", secretUID(t, m), "") })
}
