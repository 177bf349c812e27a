//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/payload"
	h "coven/test/harness"
)

func coreDNS(m *h.Model, jsonpath string) string {
	return m.Try(nil, "kubectl", "--", "-n", "kube-system", "get", "deployment", "coredns", "-o", "jsonpath="+jsonpath).Output()
}

func patchIsLive(t *testing.T, m *h.Model) {
	upstream, err := os.ReadFile(h.Payload.Path(payload.CoreDNSTemplate))
	h.Must(t, err)
	patch, err := os.ReadFile(filepath.Join(h.Top, "templates", "coredns", "patches.yaml"))
	h.Must(t, err)
	const patched = "periodSeconds: 1\n"
	h.Contains(t, string(patch), patched)
	if strings.Contains(string(upstream), patched) {
		t.Fatalf("upstream has %q itself, so this shows nothing", patched)
	}
	h.Equal(t, "the live period", coreDNS(m, "{.spec.template.spec.containers[0].readinessProbe.periodSeconds}"), "1")
}

func putsBackCoreDNS(t *testing.T, m *h.Model) {
	want := coreDNS(m, "{.spec}")
	for _, damage := range [][]string{
		{"scale", "deployment", "coredns", "--replicas=3"},
		{"set", "image", "deployment/coredns", "coredns=example.invalid/broken"},
		// Applying alone would keep a field that Coven never set.
		{"patch", "deployment", "coredns", "-p", `{"spec": {"template": {"spec": {"nodeSelector": {"no": "where"}}}}}`},
		{"delete", "deployment", "coredns"},
	} {
		m.Kubectl(t, append([]string{"-n", "kube-system"}, damage...)...)
		took := h.Eventually(t, func() error { return h.Is("the spec", coreDNS(m, "{.spec}"), want) })
		t.Logf("%s: put back in %.1f s", damage[0], took.Seconds())
	}
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")
	m.Settle(t)
}
