//go:build cluster

package etcd

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	h "coven/test/harness"
)

const smallQuota = "etcd-extra-args: quota-backend-bytes=67108864, snapshot-interval: 10s, snapshot-count: 1"

func TestALoneMasterLooksAfterEtcd(t *testing.T) {
	m := h.Deploy(t, bundle(t, 1, smallQuota))
	h.Step(t, "refuse a quota that cannot work", m, refusesBadQuotas)
	h.Step(t, "be blocked when full, and still be run", m, worksWhileFull)
	h.Step(t, "take writes again once objects are deleted", m, healsAfterDeletion)
}

func TestSlowALoneMasterOutgrowsItsQuota(t *testing.T) {
	m := h.Deploy(t, bundle(t, 1, smallQuota))
	h.Step(t, "take writes again once the quota is raised", m, healsAfterRaise)
	h.Step(t, "restore a compact database", m, restoresCompactly)
}

func refusesBadQuotas(t *testing.T, m *h.Model) {
	status := act(t, m, "master/0", "etcd-status")
	h.Contains(t, status["members"], "master/0", "leader", "64 MiB")
	h.Equal(t, "alarms", status["alarms"], "none")
	h.Contains(t, m.Fail(t, 1, "config", "master", "etcd-extra-args=quota-backend-bytes=8"), "own objects would not fit")
	h.Contains(t, m.Fail(t, 1, "config", "master", "etcd-quota=1GiB"), "would have no effect")
}

func tellsOfRefusedWrites(t *testing.T, m *h.Model) {
	m.Apply(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases], resourceNames: [coven-write-check]}]}
  validations: [{expression: "false", message: the cluster is frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen}
spec: {policyName: frozen, validationActions: [Deny]}`)
	m.AwaitMessage(t, "master/0", "error", "the API server refuses writes", "the cluster is frozen")
	m.Kubectl(t, "delete", "validatingadmissionpolicybinding", "frozen")
	m.Settle(t)
}

func worksWhileFull(t *testing.T, m *h.Model) {
	h.Eventually(t, func() error { return h.Has(act(t, m, "master/0", "list-snapshots")["latest"], ".db") })
	fill(t, m)
	m.AwaitMessage(t, "master/0", "blocked", "NOSPACE", "delete at least", "quota-backend-bytes=134217728")
	h.Contains(t, act(t, m, "master/0", "etcd-status")["alarms"], "NOSPACE")

	since := m.Sh(t, "master/0", "date +%s; systemctl restart coven-master")
	h.Eventually(t, func() error {
		return h.Has(m.Sh(t, "master/0", "journalctl --no-pager -u coven-master --since @"+since), "lead the masters")
	})
	m.Run(t, "config", "master", "snapshot-interval=11s", "--no-wait")
	m.Run(t, "rollback", "--no-wait")
	h.Contains(t, m.Run(t, "history"), "11s")
	h.Equal(t, "the option", m.Run(t, "config", "master", "snapshot-interval"), "10s")

	// One is the newest, and the other the last that would fit.
	h.Eventually(t, func() error {
		const count = "cd /var/lib/coven/master/snapshots/scheduled; echo $(find . -name '2*.db' -size -59000k | wc -l) $(find . -name '2*.db' -size +59000k | wc -l)"
		return h.Is("small and full snapshots", m.Sh(t, "master/0", count), "1 1")
	})
	m.AwaitMessage(t, "master/0", "blocked", "NOSPACE")
}

func healsAfterDeletion(t *testing.T, m *h.Model) {
	deleteFiller(t, m)
	m.Settle(t)
	wantWrites(t, m)
	h.Equal(t, "alarms", act(t, m, "master/0", "etcd-status")["alarms"], "none")
}

func healsAfterRaise(t *testing.T, m *h.Model) {
	fill(t, m)
	m.Run(t, "config", "master", "etcd-extra-args=", "etcd-quota=1GiB", "snapshot-interval=0", "--timeout", h.Patience.String())
	wantWrites(t, m)
	h.Contains(t, act(t, m, "master/0", "etcd-status")["members"], "1.0 GiB")
	const byStart = "for p in $(pidof etcd kube-apiserver); do cut -d' ' -f2,22 /proc/$p/stat; done | sort -k2n | cut -d' ' -f1"
	h.Equal(t, "the order of their starts", m.Sh(t, "master/0", byStart), "(etcd)\n(kube-apiserver)")
}

func restoresCompactly(t *testing.T, m *h.Model) {
	deleteFiller(t, m)
	m.Sh(t, "master/0", "echo secret words >/root/passphrase")
	backup := act(t, m, "master/0", "backup", "passphrase-file=/root/passphrase")["path"]
	if before := size(t, m.Sh(t, "master/0", "stat -c %s "+database)); before < 50<<20 {
		t.Fatalf("the database had shrunk to %d bytes before the backup", before)
	}
	m.Sh(t, "master/0", "cd /var/lib/coven/master/snapshots; for n in 1 2 3 4; do touch -d 2020-01-0$n before-restore-$n.db; done")
	act(t, m, "master/0", "restore", "path="+backup, "passphrase-file=/root/passphrase", "force=true")
	wantWrites(t, m)
	if restored := size(t, act(t, m, "master/0", "defragment")["before"]); restored > 16<<20 {
		t.Errorf("the restored database has %d bytes", restored)
	}
	named := strings.Fields(act(t, m, "master/0", "list-snapshots")["named"])
	h.Equal(t, "the snapshots that restores took", len(named), 3)
	h.Equal(t, "the oldest that is kept", filepath.Base(named[1]), "before-restore-3.db")
}

func TestSlowALoneMasterWithDamagedDataNamesItsNewestSnapshot(t *testing.T) {
	m := h.Deploy(t, bundle(t, 1, "snapshot-interval: 10s"))
	h.Step(t, "tell of an API that takes no writes", m, tellsOfRefusedWrites)
	// A snapshot from that step would bring back the policy that refuses writes.
	thawed := time.Now().UTC().Format("20060102T150405Z") + ".db"
	h.Eventually(t, func() error {
		latest := filepath.Base(act(t, m, "master/0", "list-snapshots")["latest"])
		if !strings.HasSuffix(latest, ".db") || latest <= thawed {
			return fmt.Errorf("the latest snapshot is %q, and one after %s is wanted", latest, thawed)
		}
		return nil
	})
	damage(t, m, "master/0", breakPages)
	m.AwaitCondition(t, "master/0", "etcd-damaged")
	c, _ := m.Unit(t, "master/0").Conditions.Find("etcd-damaged")
	t.Log(c)
	newest := act(t, m, "master/0", "list-snapshots")["latest"]
	h.Contains(t, c.Fix, "run master/0 restore path="+newest)
	act(t, m, "master/0", "restore", "path="+newest)
	wantWrites(t, m)
}
