//go:build cluster

package ranges

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"coven/cli/model"
	"coven/shared/catalog"
	"coven/shared/ledger"
	h "coven/test/harness"
)

const (
	threeMasters = `applications:
  master: {charm: coven-master, num_units: 3}
  worker: {charm: coven-worker, num_units: 1}
relations:
  - [master, worker]
`
	grownPods     = "10.1.0.0/16,fd00:10:1::/48"
	grownServices = "10.152.183.0/24,10.152.192.0/20,fd00:10:152::/112,10.153.0.0/20"

	// longestGap is how long writes may stop while the masters restart.
	longestGap = 10 * time.Second
)

func TestThreeMastersGainIPv6(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", threeMasters))
	old := m.Pod(t, "old", "worker-0")
	backup := []string{"path=/root/ipv4.backup", "passphrase-file=/root/passphrase"}
	m.Sh(t, master, "echo secret >/root/passphrase")
	m.Run(t, append([]string{"run", master, "backup"}, backup...)...)

	t.Run("a node with no IPv6 address is refused", func(t *testing.T) { refusesANodeWithoutIPv6(t, m) })
	h.Step(t, "the API answers during the rollout", m, func(t *testing.T, m *h.Model) {
		writer := m.StartWriter(t, 200*time.Millisecond)
		m.Run(t, "config", "master", "pod-cidr="+grownPods, "service-cidr="+grownServices, "--timeout", "5m")
		period := writer.Lap(t)
		if t.Log(period); period.Gap > longestGap {
			t.Errorf("writes stopped for over %s", longestGap)
		}
	})
	t.Run("the cluster has both families", func(t *testing.T) { hasGrown(t, m, old) })
	h.Step(t, "a backup from before the ranges is restored", m, func(t *testing.T, m *h.Model) {
		m.Run(t, append([]string{"run", master, "restore", "force=true"}, backup...)...)
		m.Settle(t)
		h.Equal(t, "pod-cidr", m.Run(t, "config", "master", "pod-cidr"), grownPods)
		h.Equal(t, "service-cidr", m.Run(t, "config", "master", "service-cidr"), grownServices)
		h.Equal(t, "the later Service", m.Kubectl(t, "get", "service", "both", "--ignore-not-found"), "")
	})
	t.Run("the restored cluster has both families", func(t *testing.T) { hasGrown(t, m, old) })
}

// refusesANodeWithoutIPv6 asks the masters itself, as a charm does. "coven config" would first give a local machine its address.
func refusesANodeWithoutIPv6(t *testing.T, m *h.Model) {
	opened, err := model.Home{Dir: m.Home, Offline: true}.Open("default")
	h.Must(t, err)
	o, err := opened.ObserveLive(t.Context())
	h.Must(t, err)
	app := o.View.Spec.Applications["master"].Complete()
	app.Options[catalog.OptPodCIDR], app.Options[catalog.OptServiceCIDR] = grownPods, grownServices
	h.Must(t, m.Machines().SupplyIPv6(t.Context(), o.View.Spec.Cluster()))
	m.Sh(t, "worker/0", "ip -6 address flush dev eth0 scope global")

	_, err = opened.Propose(t.Context(), ledger.Proposal{Configure: &ledger.Configuration{App: "master", Application: app}})
	t.Log(err)
	h.Contains(t, fmt.Sprint(err), "worker/0 could not follow", "link eth0 has no stable IPv6 address")
	h.Equal(t, "the revision", m.Status(t).Model.Revision, o.View.Spec.Revision)
}

func hasGrown(t *testing.T, m *h.Model, old *corev1.Pod) {
	await := func(what string, parts ...string) {
		h.Eventually(t, func() error {
			return h.Has(m.Try(nil, strings.Fields("kubectl -- get "+what)...).Output(), parts...)
		})
	}
	await("servicecidrs", "10.152.183.0/24,fd00:10:152::/112", "10.152.192.0/20", "10.153.0.0/20")
	await("service kube-dns -n kube-system -o jsonpath={.spec.clusterIPs[*]}", "10.152.183.10 fd00:10:152::a")
	await("endpointslices -n kube-system -l kubernetes.io/service-name=kube-dns", "fd00:10:1:")
	await("node worker-0 -o jsonpath={.status.addresses[*].address}", ":")
	for _, unit := range m.Units(t, "master") {
		h.Contains(t, m.Sh(t, unit, "pgrep -a kube-apiserver"), "--service-cluster-ip-range=10.152.183.0/24,fd00:10:152::/112")
		h.Eventually(t, func() error {
			return h.Has(m.TrySh(unit, "pgrep -a kube-controller").Stdout, "--cluster-cidr="+grownPods)
		})
	}
	usesBothFamilies(t, m, old)
}
