//go:build cluster

package cluster

import (
	"strings"
	"testing"

	h "coven/test/harness"
)

func runsActions(t *testing.T, m *h.Model) {
	h.Contains(t, m.Run(t, "actions", "worker"), "pause", "resume", "restart")
	node := func(jsonpath string) string {
		return m.Kubectl(t, "get", "node", "worker-0", "-o", "jsonpath="+jsonpath)
	}

	m.Pod(t, "bare", "worker-0")
	before := m.Containers(t, "worker/0")
	pids := "systemctl show -p MainPID kubelet containerd"
	services := strings.Fields(m.Sh(t, "worker/0", pids))
	m.Run(t, "run", "worker/0", "restart")
	for i, now := range strings.Fields(m.Sh(t, "worker/0", pids)) {
		h.Equal(t, "a service restarted", now != services[i], true)
	}
	h.Equal(t, "containers after a restart", m.Containers(t, "worker/0"), before)

	h.Contains(t, m.Fail(t, 1, "run", "worker/0", "pause"), "default/bare", "force=true")
	h.Equal(t, "cordoned by a pause that was refused", node("{.spec.unschedulable}"), "")
	m.Run(t, "run", "worker/0", "pause", "force=true")
	h.Equal(t, "cordoned", node("{.spec.unschedulable}"), "true")
	// Only the pods of DaemonSets have that label.
	h.Equal(t, "pods left", m.Kubectl(t, "get", "pods", "-A", "--field-selector=spec.nodeName=worker-0", "-l", "!pod-template-generation", "-o", "name"), "")
	m.AwaitMessage(t, "worker/0", "Paused")
	m.Run(t, "run", "worker/0", "resume")
	h.Equal(t, "cordoned", node("{.spec.unschedulable}"), "")

	out := m.Run(t, "run", "master/leader", "get-kubeconfig")
	h.Contains(t, out, "path: /var/lib/coven/master/kubeconfig")
	h.Contains(t, m.Sh(t, "master/0", "f=/var/lib/coven/master/kubeconfig; stat -c %a $f; kubectl --kubeconfig $f get nodes"), "600", "worker-1")

	server := m.Sh(t, "master/0", "pgrep -x kube-apiserver")
	m.Run(t, "run", "master/0", "restart")
	h.Equal(t, "the API server restarted", m.Sh(t, "master/0", "pgrep -x kube-apiserver") != server, true)
	m.Settle(t)
}

func relatesLive(t *testing.T, m *h.Model) {
	taints := func() string { return m.Kubectl(t, "get", "node", "worker-0", "-o", "jsonpath={.spec.taints[*].key}") }
	m.Run(t, "remove-relation", "master", "worker", "--no-prompt")
	m.AwaitMessage(t, "worker/0", "blocked", "coven -m default integrate master:kube-control worker:kube-control")
	h.Eventually(t, func() error { return h.Is("taints", taints(), "coven/unrelated") })
	m.Run(t, "integrate", "worker:kube-control", "master")
	h.Eventually(t, func() error { return h.Is("taints", taints(), "") })

	// test/access sees it get and lose the rights during a run.
	h.Equal(t, "the e2e unit has access between runs", strings.TrimSpace(m.Try(nil, "kubectl", "--", "auth", "can-i", "create", "pods", "--as", "coven:unit:e2e/0").Stdout), "no")
	m.Run(t, "remove-relation", "master", "e2e", "--no-prompt")
	m.AwaitMessage(t, "e2e/0", "blocked", "no kube-control relation")
	h.Contains(t, m.Fail(t, 1, "run", "e2e/0", "test"), "no kube-control relation")
	m.Run(t, "integrate", "master", "e2e")
	m.Settle(t)
}
