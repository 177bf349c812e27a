//go:build cluster

// Package ranges tests a cluster that runs out of addresses and is given more, and one that gains IPv6.
package ranges

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/health"
	h "coven/test/harness"
)

const (
	master = "master/0"

	fewSubnets   health.Code = "node-subnets-low"
	fewAddresses health.Code = "service-addresses-low"
)

// small has room for two nodes and fourteen Services.
const small = `applications:
  master:
    charm: coven-master
    num_units: 1
    options: {pod-cidr: 10.1.0.0/24, node-cidr-mask-size: 25, service-cidr: 10.152.183.0/28}
  worker: {charm: coven-worker, num_units: 1}
relations:
  - [master, worker]
`

func TestMain(m *testing.M) { h.Main(m) }

func TestRangesThatRunOut(t *testing.T) {
	m := h.New(t)
	crowded := h.File(t, "crowded.yaml", "applications: {master: {options: {node-cidr-mask-size: 26}}}")
	h.Contains(t, m.Fail(t, 1, "deploy", h.File(t, "small.yaml", small), "--overlay", crowded), "maxPods is 110 by default", "addresses for 61 pods")
	m.Deploy(t, h.File(t, "small.yaml", small))

	t.Run("nodes have subnets of the chosen size", func(t *testing.T) {
		h.Equal(t, "the subnets", podCIDRs(t, m, "master-0")+" "+podCIDRs(t, m, "worker-0"), "10.1.0.0/25 10.1.0.128/25")
	})
	t.Run("what does not fit is refused", func(t *testing.T) { refusesMisfits(t, m) })
	t.Run("a further Service range", func(t *testing.T) { addsServiceRange(t, m) })
	t.Run("a further pod range", func(t *testing.T) { addsPodRange(t, m) })
	t.Run("the first bundle keeps the further ranges", func(t *testing.T) {
		before := m.Run(t, "config", "master", "pod-cidr")
		m.Run(t, "deploy", h.File(t, "small.yaml", small))
		h.Equal(t, "pod-cidr", m.Run(t, "config", "master", "pod-cidr"), before)
	})
}

func refusesMisfits(t *testing.T, m *h.Model) {
	m.Sh(t, "worker/0", "ip route add 10.77.3.0/24 dev eth0")
	for change, cause := range map[string]string{
		"worker kubelet-extra-config={maxPods:\t126}":     "addresses for 125 pods",
		"worker kubelet-extra-args=max-pods=126":          "addresses for 125 pods",
		"master node-cidr-mask-size=24":                   "cannot change once the cluster is founded",
		"master pod-cidr=10.2.0.0/16,10.1.0.0/24":         `set it back to "10.1.0.0/24"`,
		"master pod-cidr=10.1.0.0/24,fd00:10:1::/48":      "dual stack needs both",
		"master pod-cidr=10.1.0.0/24,10.77.0.0/16":        "overlaps the machine's route 10.77.3.0/24",
		"master service-cidr=10.152.183.0/28,10.1.0.0/20": "overlaps pod-cidr",
	} {
		app, option, _ := strings.Cut(change, " ")
		r := m.Try(nil, "config", app, option)
		if err := h.Has(r.Output(), cause); r.Err() == nil || err != nil {
			t.Errorf("%s: got %v, and %v", change, r.Err(), err)
		}
	}
	m.Sh(t, "worker/0", "ip route del 10.77.3.0/24")
}

func addsServiceRange(t *testing.T, m *h.Model) {
	server, client := m.Pod(t, "server", "worker-0"), m.Pod(t, "client", "master-0")
	// The API, DNS and metrics-server have three of the fourteen addresses.
	for i := range 9 {
		expose(t, m, fmt.Sprint("filler-", i), server, corev1.IPv4Protocol)
	}
	fix := advisedCommand(t, m, fewAddresses, "12 of the 14 Service addresses")
	expose(t, m, "last-but-one", server, corev1.IPv4Protocol)
	expose(t, m, "last", server, corev1.IPv4Protocol)

	before := m.Snapshot(t, master, "worker/0")
	h.Contains(t, m.Run(t, append(fix, "--dry-run")...), "create ServiceCIDR coven-10-152-192-0-18")
	m.Run(t, fix...)
	further := expose(t, m, "further", server, corev1.IPv4Protocol)
	h.Equal(t, "the Service is in the further range", netip.MustParsePrefix("10.152.192.0/18").Contains(netip.MustParseAddr(further.Spec.ClusterIP)), true)
	wantClient(t, m, client, "further", client.Status.PodIP)
	h.Eventually(t, func() error {
		return m.TrySh(master, "curl -fsS --max-time 3 http://"+further.Spec.ClusterIP+":8080/").Err()
	})
	before.Untouched(t, m)
	h.Equal(t, "the warning stays", m.Unit(t, master).Conditions.Has(fewAddresses), false)
	h.Contains(t, m.Fail(t, 1, "rollback"), "cannot give up a range")
}

func addsPodRange(t *testing.T, m *h.Model) {
	fix := advisedCommand(t, m, fewSubnets, "2 of the 2 node subnets")
	h.Contains(t, m.Fail(t, 1, "add-unit", "worker"), "has room for 2", strings.Join(fix, " "))
	before := m.Snapshot(t, master, "worker/0")
	m.Run(t, fix...)
	for unit, now := range before.Again(t, m) {
		_, restarts := now.Since(before[unit])
		h.Equal(t, "what restarted on "+unit, fmt.Sprint(restarts), "[kube-proxy]")
	}
	m.Run(t, "add-unit", "worker")
	m.Settle(t)
	h.Equal(t, "the new node's subnet", podCIDRs(t, m, "worker-1"), "10.2.0.0/25")
	h.Equal(t, "the warning stays", m.Unit(t, master).Conditions.Has(fewSubnets), false)

	// Neither end is masqueraded, directly or through a Service.
	old, further := m.Pod(t, "old", "worker-0"), m.Pod(t, "new", "worker-1")
	for _, pair := range [][2]*corev1.Pod{{old, further}, {further, old}} {
		from, to := pair[0], pair[1]
		service := expose(t, m, to.Name, to, corev1.IPv4Protocol)
		wantClient(t, m, from, to.Status.PodIP, from.Status.PodIP)
		wantClient(t, m, from, to.Name, from.Status.PodIP)
		h.Eventually(t, func() error {
			return m.TrySh(master, "curl -fsS --max-time 3 http://"+service.Spec.ClusterIP+":8080/").Err()
		})
	}
}

// advisedCommand waits for a warning of the master, and returns the arguments of the command in its fix.
func advisedCommand(t *testing.T, m *h.Model, code health.Code, cause string) (args []string) {
	t.Helper()
	h.Eventually(t, func() error {
		conditions := m.Unit(t, master).Conditions
		i := slices.IndexFunc(conditions, func(c health.Condition) bool { return c.Code == code })
		if i < 0 {
			return fmt.Errorf("no condition %s among %+v", code, conditions)
		}
		_, command, _ := strings.Cut(conditions[i].Fix, ": coven ")
		args = slices.Clip(strings.Fields(command))
		return h.Has(conditions[i].Cause, cause)
	})
	t.Log("advised: ", args)
	return args
}

func podCIDRs(t *testing.T, m *h.Model, node string) string {
	t.Helper()
	return m.Kubectl(t, "get", "node", node, "-o", "jsonpath={.spec.podCIDRs[*]}")
}

// expose gives a pod a Service with an address of each of the families.
func expose(t *testing.T, m *h.Model, name string, pod *corev1.Pod, families ...corev1.IPFamily) *corev1.Service {
	t.Helper()
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Selector: pod.Labels, IPFamilies: families, Ports: []corev1.ServicePort{{Port: 8080}}},
	}
	if len(families) > 1 {
		s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	s, err := m.Kube(t).CoreV1().Services("default").Create(t.Context(), s, metav1.CreateOptions{})
	h.Must(t, err)
	return s
}

// wantClient has a pod call a toolbox, which must see the call come from that address.
func wantClient(t *testing.T, m *h.Model, from *corev1.Pod, host, address string) {
	t.Helper()
	h.Eventually(t, func() error {
		r := m.Try(nil, "kubectl", "exec", from.Name, "--", "/toolbox", "get", "-timeout", "3s", "http://"+net.JoinHostPort(host, "8080")+"/client")
		return cmp.Or(r.Err(), h.Is("the address of "+from.Name+" as "+host+" sees it", strings.TrimSpace(r.Stdout), address))
	})
}
