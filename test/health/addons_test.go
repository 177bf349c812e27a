//go:build cluster

package health

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	h "coven/test/harness"
)

func triesCorefile(t *testing.T, m *h.Model) {
	patch := h.File(t, "patch.yaml", `{kind: ConfigMap, name: coredns, merge: {data: {Corefile: ".:53 {\n  nosuchplugin\n}\n"}}}`)
	h.Contains(t, m.Fail(t, 1, "config", "master", "addon-patches=@"+patch), "the add-ons went back", "nosuchplugin")
	if live := m.Kubectl(t, "-n", "kube-system", "get", "configmap", "coredns", "-o", "jsonpath={.data}"); strings.Contains(live, "nosuchplugin") {
		t.Errorf("the Corefile stays: %s", live)
	}
	m.Run(t, "rollback", "--no-prompt")
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=1m")
	resolves(t, m)
}

// webhook refuses every new object of the resources, since its Service does not exist.
func webhook(resources string) string {
	return `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: closed},
 webhooks: [{name: closed.example.com, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {service: {namespace: default, name: nobody}},
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [` + resources + `]}]}]}
`
}

func rollsBackWebhook(t *testing.T, m *h.Model) {
	const settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}\n"
	m.Run(t, "config", "master", "extra-manifests=@"+h.File(t, "good.yaml", settings))
	m.Run(t, "config", "master", "extra-manifests=@"+h.File(t, "bad.yaml", settings+"---\n"+webhook("configmaps")))
	// An object that is in place needs no call that the webhook could refuse.
	m.Kubectl(t, "delete", "configmap", "settings")
	m.AwaitMessage(t, "master/0", "closed.example.com")
	m.Run(t, "rollback", "--no-prompt")
	h.Equal(t, "the webhooks", m.Kubectl(t, "get", "validatingwebhookconfigurations", "-o", "name"), "")
	m.Kubectl(t, "get", "configmap", "settings")
}

func namesWebhook(t *testing.T, m *h.Model) {
	m.Apply(t, webhook("nodes, pods"))
	m.Run(t, "add-unit", "worker", "--no-wait")
	m.AwaitMessage(t, "worker/1", "the kubelet cannot register", "closed.example.com")

	m.Apply(t, webhook("pods"))
	// By itself the kubelet would back off for two minutes.
	m.Sh(t, "worker/1", "systemctl restart kubelet")
	m.Kubectl(t, "-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-dns", "--wait=false")
	m.AwaitMessage(t, "worker/1", "blocked", "kube-proxy does not run", "closed.example.com")
	m.AwaitCondition(t, "worker/0", "dns-down")
	m.AwaitCondition(t, "master/0", "addon-coredns")
	h.Contains(t, m.Fail(t, 1, "wait"), "cannot settle", "closed.example.com")

	ask := func(path string) string {
		return m.Sh(t, "worker/1", fmt.Sprintf("curl -s http://%s:7722%s", m.Unit(t, "worker/1").Address, path))
	}
	m.AwaitCondition(t, "worker/1", "kube-proxy-down")
	h.Equal(t, "/healthz", ask("/healthz"), "blocked\nkube-proxy-down blocked\nservice-rules-missing waiting")
	h.Contains(t, ask("/metrics"), `coven_condition{code="kube-proxy-down",severity="blocked"} 1`)
	dump := filepath.Join(t.TempDir(), "dump")
	h.Contains(t, m.Run(t, "dump", "-o", dump), "[kube-proxy-down]", "[dns-down]", "[addon-kube-proxy]")

	m.Kubectl(t, "delete", "validatingwebhookconfiguration", "closed")
	m.Settle(t)
	resolves(t, m)
}
