//go:build cluster

package monitoring

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	h "coven/test/harness"
)

const threeMasters = `
applications:
  master:
    charm: coven-master
    num_units: 3
    options: {metrics-readers: prometheus}
`

func targetsOfMasters(units []string) (targets []string) {
	for _, unit := range units {
		targets = append(targets, targetsOf(unit, masterJobs...)...)
	}
	return targets
}

func TestTargetsFollowTheMasters(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", threeMasters), h.OnlyAddons(t))
	dir, masters := t.TempDir(), m.Units(t, "master")
	m.Run(t, "monitoring", "config", dir)
	prometheus := startPrometheus(t, filepath.Join(dir, "prometheus-default.yml"))

	// Three masters list each target, and Prometheus scrapes it once.
	awaitTargets(t, targetsOfMasters(masters))
	awaitData(t, `sum(coven_leader) == 1`, `count(coven_etcd_size_bytes) == 3`, `sum(etcd_server_is_leader) == 1`)

	subnet := m.Machines().Subnets()[0].Addr().As4()
	vip := netip.AddrFrom4([4]byte{subnet[0], subnet[1], subnet[2], 250}).String()
	m.Run(t, "config", "master", "api-vip="+vip)
	m.Run(t, "monitoring", "config", dir, "--overwrite")
	h.Must(t, prometheus.Signal(syscall.SIGHUP))
	awaitTargets(t, targetsOfMasters(masters))

	// With the address of the API, not even the removal of the master that holds it needs a new configuration.
	holder := slices.IndexFunc(masters, func(unit string) bool { return strings.Contains(m.Sh(t, unit, "ip -brief address"), vip+"/") })
	if holder < 0 {
		t.Fatal("no master holds api-vip")
	}
	m.Run(t, "remove-unit", masters[holder], "--no-prompt")
	awaitTargets(t, targetsOfMasters(slices.Delete(masters, holder, holder+1)))
	awaitData(t, `sum(coven_leader) == 1`, `coven_application_condition{code="quorum-at-risk"}`)
}
