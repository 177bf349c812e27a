//go:build cluster

package options

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	h "coven/test/harness"
)

// configz is the configuration that a unit's kubelet runs with.
func configz(t *testing.T, m *h.Model, unit string) kubeletconfig.KubeletConfiguration {
	t.Helper()
	var answer struct {
		KubeletConfig kubeletconfig.KubeletConfiguration
	}
	h.Must(t, json.Unmarshal([]byte(m.Kubectl(t, "get", "--raw", "/api/v1/nodes/"+h.Node(unit)+"/proxy/configz")), &answer))
	return answer.KubeletConfig
}

func nodeField(t *testing.T, m *h.Model, unit, path string) string {
	t.Helper()
	return m.Kubectl(t, "get", "node", h.Node(unit), "-o", "jsonpath="+path)
}

func sysctl(t *testing.T, m *h.Model, unit, name string) string {
	t.Helper()
	return m.Sh(t, unit, "sysctl -n "+name)
}

func kubeletsAreConfigured(t *testing.T, m *h.Model) {
	onMaster, onWorker := configz(t, m, master), configz(t, m, worker)
	h.Equal(t, "the master's maxPods", onMaster.MaxPods, 55)
	h.Equal(t, "the worker's pods", nodeField(t, m, worker, "{.status.capacity.pods}"), "44")
	h.Equal(t, "the option's threshold", onWorker.EvictionHard["memory.available"], "123Mi")
	h.Equal(t, "Coven's threshold beside it", onWorker.EvictionHard["nodefs.available"], "200Mi")
	h.Equal(t, "the gate", onMaster.FeatureGates[gate] && onWorker.FeatureGates[gate], true)
	h.Equal(t, "a flag's odd value", nodeField(t, m, worker, "{.spec.providerID}"), "test://a b/$(HOME)%n")
	h.Equal(t, "somaxconn", sysctl(t, m, worker, "net.core.somaxconn"), "5000")
	h.Eventually(t, func() error { return h.Is("the worker's taints", nodeField(t, m, worker, "{.spec.taints}"), "") })
}

func coreDNSTeam(t *testing.T, m *h.Model) string {
	t.Helper()
	return m.Kubectl(t, "get", "-n", "kube-system", "deployment", "coredns", "-o", "jsonpath={.metadata.labels.team}")
}

func (s *servers) changesWithoutRestart(t *testing.T, m *h.Model) {
	running := func() string {
		return pids(t, m, master, "containerd", "kubelet", "kube-proxy", "etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager") +
			pids(t, m, worker, "containerd", "kubelet", "kube-proxy")
	}
	before := running()
	config(t, m, "master", "custom_registries="+s.registries(), "addon-patches={kind: Deployment, name: coredns, merge: {metadata: {labels: {team: dns}}}}")
	h.Eventually(t, func() error { return h.Is("CoreDNS's label", coreDNSTeam(t, m), "dns") })
	for _, registry := range []string{behindPassword, behindToken} {
		s.pull(t, m, registry)
	}

	// The host's own value is asked for: were it written, nothing would change.
	const hostWide = "/proc/sys/vm/swappiness"
	swappiness, err := os.ReadFile(hostWide)
	h.Must(t, err)
	config(t, m, "worker", "labels=tier=web", "register-with-taints=dedicated=web:PreferNoSchedule",
		"sysctl={net.ipv4.ip_local_port_range: 40000 50000, vm.swappiness: '"+strings.TrimSpace(string(swappiness))+"'}")
	h.Equal(t, "the new setting", sysctl(t, m, worker, "net.ipv4.ip_local_port_range"), "40000\t50000")
	h.Equal(t, "the setting that is gone", sysctl(t, m, worker, "net.core.somaxconn"), sysctl(t, m, master, "net.core.somaxconn"))
	h.Eventually(t, func() error {
		return h.Has(strings.Join(m.Status(t).Warnings, "\n"), "shares its host's kernel", "vm.swappiness")
	})
	h.Eventually(t, func() error {
		return h.Is("marks", nodeField(t, m, worker, "{.metadata.labels.tier} {.spec.taints[*].key}"), "web dedicated")
	})
	h.Equal(t, "the programs", running(), before)
}

func (s *servers) pullsThroughProxy(t *testing.T, m *h.Model) {
	before := pids(t, m, worker, "kubelet", "kube-proxy")
	config(t, m, "master", "https_proxy="+s.proxyURL(), "no_proxy="+s.address)
	h.Equal(t, "the other programs", pids(t, m, worker, "kubelet", "kube-proxy"), before)
	pod := s.pull(t, m, behindProxy)
	s.pull(t, m, behindToken)
	h.Contains(t, m.Kubectl(t, "exec", pod, "--", "/toolbox", "lookup", "kubernetes.default.svc.cluster.local"), "10.152.183.1")
	m.Kubectl(t, "logs", pod)

	h.Contains(t, s.proxied.String(), behindProxy)
	h.Equal(t, "what else took the proxy", strings.ReplaceAll(s.proxied.String(), behindProxy+":443\n", ""), "")
	h.Contains(t, procFile(t, m, worker, "containerd", "environ"), "10.1.0.0/16,10.152.183.0/24,10.152.192.0/20,.svc,.cluster.local")
	for _, program := range []string{"kubelet", "kube-apiserver", "kube-proxy"} {
		lacks(t, program+"'s environment", strings.ToUpper(procFile(t, m, master, program, "environ")), "_PROXY=")
	}
}

// The kubelet does not start with the checkpoint of another policy.
func changesCPUPolicy(t *testing.T, m *h.Model) {
	const checkpoint = "cat /var/lib/kubelet/cpu_manager_state"
	h.Contains(t, m.Sh(t, worker, checkpoint), `"policyName":"none"`)
	config(t, m, "worker", "kubelet-extra-config={cpuManagerPolicy: static, kubeReserved: {cpu: 100m}}")
	h.Eventually(t, func() error { return h.Has(m.TrySh(worker, checkpoint).Output(), `"policyName":"static"`) })
	now := configz(t, m, worker)
	h.Equal(t, "the policy", now.CPUManagerPolicy, "static")
	h.Equal(t, "maxPods, which the option no longer has", now.MaxPods, 110)
}

func stopsAtBadSysctl(t *testing.T, m *h.Model) {
	h.Contains(t, m.Fail(t, 1, "config", "worker", "--timeout", "2m", "sysctl={net.core.somaxconn: many}"), `cannot set net.core.somaxconn to "many"`)
	h.Eventually(t, func() error {
		return h.Is("the last good setting", sysctl(t, m, worker, "net.ipv4.ip_local_port_range"), "40000\t50000")
	})
}
