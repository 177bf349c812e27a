//go:build cluster

package cluster

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	h "coven/test/harness"
)

func TestPoolsOverHostGateway(t *testing.T) {
	m := h.Deploy(t, h.File(t, "pools.yaml", `
applications:
  master:
    charm: coven-master
    num_units: 1
    options: {cni-backend: host-gw, pod-cidr: 172.20.0.0/16, dns_domain: pools.test, api-endpoint: k8s.example.invalid, extra-sans: other.example.invalid}
  web: {charm: coven-worker, num_units: 1, options: {labels: "tier=web node-role.kubernetes.io/web="}}
  gpu: {charm: coven-worker, num_units: 1, options: {labels: tier=gpu, register-with-taints: "gpu=yes:NoSchedule"}}
  e2e: {charm: coven-e2e, num_units: 1, to: [web/0]}
relations: [[master, web], [master, gpu], [master, e2e]]
`))
	h.Equal(t, "machines", len(m.Status(t).Machines), 3)
	h.Equal(t, "the e2e unit's machine", m.Unit(t, "e2e/0").Machine, m.Unit(t, "web/0").Machine)
	h.Eventually(t, func() error {
		marks := m.Kubectl(t, "get", "nodes", "-o", `jsonpath={range .items[*]}{.metadata.name}:{.metadata.labels.tier}:{.spec.taints[*].key} {end}`)
		return h.Is("marks", marks, "gpu-0:gpu:gpu master-0::node-role.kubernetes.io/control-plane web-0:web:")
	})
	h.Contains(t, m.Sh(t, "web/0", "ip route"), fmt.Sprintf("172.20.0.0/24 via %s dev eth0", m.Unit(t, "master/0").Address))
	h.Contains(t, m.Run(t, "kubeconfig"), "server: https://k8s.example.invalid:6443")
	for _, name := range []string{"k8s.example.invalid", "other.example.invalid"} {
		m.Sh(t, "master/0", fmt.Sprintf("curl -fsS --cacert /etc/kubernetes/pki/ca.crt --resolve %s:6443:127.0.0.1 https://%[1]s:6443/readyz", name))
	}
	passE2E(t, m)

	// The node stays when the unit that shares its machine goes.
	m.Run(t, "remove-unit", "e2e/0", "--no-prompt")
	m.Sh(t, "web/0", "test ! -e /var/lib/coven/e2e; systemctl is-active kubelet")
	h.Equal(t, "output", m.Run(t, "add-unit", "e2e", "--to", "gpu/0"), "Added e2e/1")
}

func TestOneMachineWithItsOwnNetwork(t *testing.T) {
	m := h.Deploy(t, h.Bundle("single"), "--overlay", h.File(t, "none.yaml", "applications: {master: {options: {cni-backend: none}}}"))
	h.Equal(t, "machines", len(m.Status(t).Machines), 1)
	m.AwaitMessage(t, "master/0", "active", "install a pod network")
	h.Contains(t, m.Fail(t, 1, "run", "e2e/0", "test", "check-timeout=2"), "master-0")

	subnet := m.Kubectl(t, "get", "node", "master-0", "-o", "jsonpath={.spec.podCIDR}")
	m.Sh(t, "master/0", `ip route | { ! grep 'proto 167'; }; mkdir -p /etc/cni/net.d; echo '{"cniVersion": "1.0.0", "name": "own", "plugins": [{
		"type": "bridge", "bridge": "own0", "isDefaultGateway": true, "hairpinMode": true,
		"ipam": {"type": "host-local", "subnet": "`+subnet+`"}}]}' >/etc/cni/net.d/own.conflist`)
	passE2EWith(t, m, "network-policy: skipped because cni-backend is none")
	h.Contains(t, m.Kubectl(t, "-n", "kube-system", "get", "deployment", "coredns"), "1/1")
}

func TestBadBundleMakesNothing(t *testing.T) {
	m := h.New(t)
	path := h.File(t, "bad.yaml", "applications:\n  master:\n    charm: coven-master\n    num_units: 1\n    options:\n      pod-cidr: 10.1.0.0\n")
	h.Contains(t, m.Fail(t, 1, "deploy", path), path+":6", "not an IPv4 range")
	if _, err := os.Stat(m.Dir()); err == nil {
		t.Error("the model has a folder")
	}
}

// Cleanup destroys each model, and looks for what it leaves.
func TestInterruptedDeployLeavesNothing(t *testing.T) {
	for _, c := range []struct {
		at     string
		signal syscall.Signal
	}{{"waiting for machine 0", syscall.SIGKILL}, {"enrolling machine", syscall.SIGINT}} {
		t.Run(c.signal.String(), func(t *testing.T) {
			m := h.New(t)
			cmd := m.Command(t.Context(), "deploy", h.Bundle("core"))
			stderr, err := cmd.StderrPipe()
			h.Must(t, err)
			h.Must(t, cmd.Start())
			lines := bufio.NewScanner(stderr)
			for lines.Scan() && !strings.Contains(lines.Text(), c.at) {
				t.Log(lines.Text())
			}
			h.Must(t, cmd.Process.Signal(c.signal))
			for lines.Scan() {
				t.Log(lines.Text())
			}
			if cmd.Wait() == nil {
				t.Fatal("the deploy succeeded")
			}
			h.Contains(t, m.Run(t, "models"), "incomplete")
			h.Contains(t, m.Fail(t, 1, "status"), "coven destroy-model default")
		})
	}
}
