//go:build cluster

package ceph

import (
	"testing"

	"coven/shared/health"
	h "coven/test/harness"
)

func waitsWhileCephHeals(t *testing.T, m *h.Model) {
	m.Run(t, "machine", "stop", "ceph/0")
	h.Eventually(t, func() error {
		down, _ := m.Unit(t, "master/0").Conditions.Find("ceph-down")
		return h.Is("the master is blocked by a fault that heals", down.Severity == health.SeverityBlocked && down.Heals, true)
	})
	m.Run(t, "machine", "start", "ceph/0")
	m.Settle(t)
}
