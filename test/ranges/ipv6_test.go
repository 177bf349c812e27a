//go:build cluster

package ranges

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	h "coven/test/harness"
)

const defaults = `applications:
  master: {charm: coven-master, num_units: 1}
  worker: {charm: coven-worker, num_units: 1}
relations:
  - [master, worker]
`

func TestGainingIPv6(t *testing.T) {
	m := h.Deploy(t, h.File(t, "defaults.yaml", defaults))
	h.Contains(t, m.Kubectl(t, "get", "servicecidrs"), "10.152.183.0/24", "10.152.192.0/20")
	old := m.Pod(t, "old", "worker-0")
	appended := func(option, further string) string {
		return option + "=" + strings.TrimSpace(m.Run(t, "config", "master", option)) + further
	}
	change := []string{"config", "master", appended("pod-cidr", ", FD00:10:1::/48"), appended("service-cidr", ",fd00:10:152::/112")}

	before := m.Snapshot(t, master, "worker/0")
	planned := m.Try(nil, append(slices.Clip(change), "--dry-run")...)
	h.Must(t, planned.Err())
	t.Log(planned.Output())
	h.Contains(t, planned.Output(), "kube-apiserver", "Deployment kube-system/coredns", "Service kube-system/kube-dns", "cannot be taken back")
	before.Untouched(t, m)

	m.Run(t, change...)
	t.Run("DNS has both families when the command ends", func(t *testing.T) {
		h.Equal(t, "kube-dns", m.Kubectl(t, "get", "service", "-n", "kube-system", "kube-dns", "-o", "jsonpath={.spec.clusterIPs[*]}"), "10.152.183.10 fd00:10:152::a")
		h.Contains(t, m.Kubectl(t, "get", "pods", "-n", "kube-system", "-l", "k8s-app=kube-dns", "-o", "jsonpath={.items[*].status.podIPs[*].ip}"), "fd00:10:1:")
	})
	t.Run("etcd and the user's pod run on", func(t *testing.T) {
		for unit, now := range before.Again(t, m) {
			_, restarts := now.Since(before[unit])
			t.Log(unit, " restarted ", restarts)
			if slices.Contains(restarts, "etcd") || slices.Contains(restarts, "toolbox") || slices.Contains(restarts, "containerd") {
				t.Errorf("%s restarted %v", unit, restarts)
			}
		}
	})
	t.Run("new pods and Services have both families", func(t *testing.T) { usesBothFamilies(t, m, old) })
	t.Run("a rollback keeps the ranges", func(t *testing.T) {
		h.Contains(t, m.Fail(t, 1, "rollback"), "cannot give up a range")
	})
	t.Run("a new node lists both subnets", func(t *testing.T) {
		m.Run(t, "add-unit", "worker")
		m.Settle(t)
		h.Equal(t, "the podCIDRs", podCIDRs(t, m, "worker-1"), "10.1.2.0/24 fd00:10:1:2::/64")
	})
}

func usesBothFamilies(t *testing.T, m *h.Model, old *corev1.Pod) {
	server, client := m.Pod(t, "server", "worker-0"), m.Pod(t, "client", "master-0")
	if len(server.Status.PodIPs) != 2 || len(client.Status.PodIPs) != 2 {
		t.Fatalf("the pods have %v and %v", server.Status.PodIPs, client.Status.PodIPs)
	}
	service := expose(t, m, "both", server, corev1.IPv4Protocol, corev1.IPv6Protocol)
	for family, own := range client.Status.PodIPs {
		wantClient(t, m, client, server.Status.PodIPs[family].IP, own.IP)
		wantClient(t, m, client, service.Spec.ClusterIPs[family], own.IP)
	}
	wantClient(t, m, old, service.Spec.ClusterIP, old.Status.PodIP)
	h.Contains(t, m.Kubectl(t, "exec", client.Name, "--", "/toolbox", "lookup", "both.default.svc.cluster.local"), service.Spec.ClusterIPs...)

	// A pod whose only name server is the IPv6 address.
	m.Kubectl(t, "run", "asker", "--image", client.Spec.Containers[0].Image, "--image-pull-policy", "Never",
		"--overrides", `{"spec": {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["fd00:10:152::a"]}}}`)
	h.Eventually(t, func() error {
		return h.Has(m.Try(nil, "kubectl", "exec", "asker", "--", "/toolbox", "lookup", "both.default.svc.cluster.local").Output(), service.Spec.ClusterIPs...)
	})

	addresses := strings.Fields(m.Kubectl(t, "get", "node", "worker-0", "-o", `jsonpath={.status.addresses[?(@.type=="InternalIP")].address}`))
	h.Equal(t, "the number of the worker's addresses", len(addresses), 2)
	for _, address := range addresses {
		nodePort := net.JoinHostPort(address, fmt.Sprint(service.Spec.Ports[0].NodePort))
		h.Eventually(t, func() error { return m.TrySh(master, "curl -gfsS --max-time 3 http://"+nodePort+"/").Err() })
	}
}
