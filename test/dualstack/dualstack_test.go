//go:build cluster

package dualstack

import (
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"coven/shared/catalog"
	h "coven/test/harness"
)

var backend = flag.String("backend", string(catalog.VXLAN), "the cni-backend to test")

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `applications:
  master: {charm: coven-master, num_units: 1, options: {cni-backend: %s}}
  worker: {charm: coven-worker, num_units: 2}
relations:
  - [master, worker]
`

func TestDualStack(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", fmt.Sprintf(bundle, *backend)), "--overlay", h.Bundle("dual-stack"))
	// A pod is refused until its namespace has a service account.
	m.Kubectl(t, "wait", "--for=create", "serviceaccount/default")
	m.Apply(t, workloads)
	s := find(t, m)

	t.Run("the source addresses", s.sourceAddresses)
	t.Run("Services and their names", s.services)
	t.Run("NodePorts and host ports", s.ports)
	t.Run("a firewall's reload", func(t *testing.T) {
		for _, damage := range []string{"nft flush ruleset", "nft flush ruleset ip6"} {
			m.Sh(t, "worker/1", damage)
			s.ports(t)
			m.Settle(t)
		}
	})
	t.Run("an address that comes and goes restarts nothing", func(t *testing.T) {
		before, own := m.Snapshot(t, "worker/1"), s.server.node[1]
		// This one sorts before the node's own.
		other := netip.PrefixFrom(own, 64).Masked().Addr().As16()
		other[1], other[15] = 0, 9
		m.Sh(t, "worker/1", fmt.Sprintf("ip address add %s/64 dev eth0 nodad && ip address del %s/64 dev eth0", netip.AddrFrom16(other), own))
		m.AwaitCondition(t, "worker/1", "ipv6-unavailable")
		m.Sh(t, "worker/1", fmt.Sprintf("ip address add %s/64 dev eth0 nodad", own))
		m.Settle(t)
		s.sourceAddresses(t)
		m.Sh(t, "worker/1", fmt.Sprintf("ip address del %s/64 dev eth0", netip.AddrFrom16(other)))
		before.Untouched(t, m)
	})
	t.Run("a machine that restarts", func(t *testing.T) {
		m.Run(t, "machine", "kill", "worker/1")
		m.Run(t, "machine", "start", "worker/1")
		m.Settle(t)
		h.Eventually(t, func() error {
			pod := s.pod(t, "server")
			return h.Is("the server has started again", ready(pod) && pod.Status.ContainerStatuses[0].RestartCount > 0, true)
		})
		was := s.server.node
		s.server = s.place(t, "server", "worker/1")
		h.Equal(t, "the node's addresses", s.server.node, was)
		s.sourceAddresses(t)
		s.ports(t)
	})
	machine := m.Unit(t, "worker/1").Machine
	t.Run("a removed unit leaves nothing", func(t *testing.T) {
		m.Kubectl(t, "delete", "pod", "server", "--timeout=2m")
		m.Run(t, "remove-unit", "worker/1", "--keep-machine", "--no-prompt")
		left := m.Sh(t, machine, "ip -brief link; ip -6 route show table all; ip -6 rule; nft list ruleset; ls -R /var/lib/cni /etc/cni 2>/dev/null || true")
		for _, trace := range []string{"coven", "veth", "fd00:10:", "1670", "cni_hostport", "kube-proxy", "KUBE-"} {
			if strings.Contains(left, trace) {
				t.Errorf("the machine still has %q:\n%s", trace, left)
			}
		}
		h.Eventually(t, func() error {
			routes := m.Sh(t, "worker/0", "ip -6 route show table all; nft list table ip6 coven-pods")
			subnet := netip.PrefixFrom(s.server.pod[1], 64).Masked()
			return h.Is("worker/0 knows of the node", strings.Contains(routes, subnet.String()) || strings.Contains(routes, s.server.node[1].String()), false)
		})
	})
	t.Run("a machine joins only once it has an IPv6 address", func(t *testing.T) {
		m.Sh(t, machine, "ip -6 address flush dev eth0 scope global")
		m.Run(t, "add-unit", "worker", "--to", machine, "--no-wait")
		m.AwaitMessage(t, "worker/2", "link eth0 has no stable IPv6 address")
		m.Sh(t, machine, fmt.Sprintf("ip address add %s/64 dev eth0 nodad", s.server.node[1]))
		m.AwaitMessage(t, "worker/2", "active")
		nodes := strings.Fields(m.Nodes(t))
		m.Pod(t, "newcomer", nodes[len(nodes)-1])
		newcomer := netip.MustParseAddr(s.pod(t, "newcomer").Status.PodIPs[1].IP)
		s.fromPod(s.client).expect(t, "pod to the new node's pod", newcomer, podPort, s.client.pod[1])
	})
}

func ready(pod *corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready
}
