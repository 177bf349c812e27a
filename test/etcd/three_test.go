//go:build cluster

package etcd

import (
	"strings"
	"testing"

	h "coven/test/harness"
)

func TestSlowThreeMastersLookAfterEtcd(t *testing.T) {
	m := h.Deploy(t, bundle(t, 3, "etcd-quota: 64MiB"))
	h.Step(t, "take back a change that stops writes", m, takesBackReadOnlyChanges)
	h.Step(t, "replace a file that etcd cannot open", m, func(t *testing.T, m *h.Model) { replacesData(t, m, "master/1", breakPages) })
	h.Step(t, "replace a file with an altered value", m, replacesAlteredData)
	h.Step(t, "raise the quota of a full etcd", m, func(t *testing.T, m *h.Model) {
		fill(t, m)
		h.Contains(t, m.Fail(t, 1, "config", "master", "etcd-extra-args=quota-backend-bytes=33554432"), "a quota of 32 MiB leaves etcd no room", "at least 128 MiB")
		// A kubelet that restarts cannot renew its Lease, which must not fail the trial.
		m.Sh(t, "master/0", "systemctl restart kubelet")
		m.Run(t, "config", "master", "etcd-quota=1GiB", "--timeout", "4m")
		wantWrites(t, m)
		h.Equal(t, "members with the new quota", strings.Count(act(t, m, "master/0", "etcd-status")["members"], "1.0 GiB"), 3)
	})
}

func takesBackReadOnlyChanges(t *testing.T, m *h.Model) {
	others := m.Snapshot(t, "master/1", "master/2")
	out := m.Fail(t, 1, "config", "master", "etcd-extra-args=max-request-bytes=500", "--timeout", h.Patience.String())
	h.Contains(t, out, "master/0 went back", "etcd refuses writes", "too large")
	m.Run(t, "rollback", "--timeout", h.Patience.String())
	wantWrites(t, m)
	for unit, now := range others.Again(t, m) {
		h.Equal(t, "the etcd of "+unit, now.Processes["etcd"], others[unit].Processes["etcd"])
	}
}

func replacesData(t *testing.T, m *h.Model, unit, script string) {
	damage(t, m, unit, script)
	h.Eventually(t, func() error { return m.TrySh(unit, "test -e /var/lib/etcd/dropped/snap/db").Err() })
	t.Log(m.Sh(t, unit, "journalctl --no-pager -u coven-master | grep 'which is damaged'"))
	m.Settle(t)
	h.Equal(t, "members", m.Etcd(t, unit).Names(), "master-0 master-1 master-2")
	wantWrites(t, m)
}

func replacesAlteredData(t *testing.T, m *h.Model) {
	h.Must(t, write(t, m, "canary", 600))
	h.Eventually(t, func() error { return m.TrySh("master/2", "grep -aq canarycanary "+database).Err() })
	replacesData(t, m, "master/2", "LC_ALL=C sed -i s/canarycanary/parrotparrot/g "+database)
	h.Equal(t, "altered values in the new file", m.Sh(t, "master/2", "grep -ac parrotparrot "+database+" || true"), "0")
}
