package metrics

import (
	"errors"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"coven/master-agent/internal/recovery"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/storage"
	"coven/test/sample"
)

// world is a leading master of a cluster whose four nodes all run the spec.
type world struct {
	*Collector
	view      relation.View
	now       time.Time
	leading   bool
	snapshots recovery.SnapshotTimes
}

func newWorld(t sample.Tester) *world {
	w := &world{view: relation.View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]relation.Record{}}, now: time.Unix(10000, 0), leading: true}
	for _, g := range w.view.Nodes() {
		w.view.Records[g.Unit] = relation.Record{Rollout: &relation.RolloutBag{Running: ledger.SetupOf(w.view.Spec)}}
	}
	w.Collector = &Collector{
		Settings: &agent.Settings{Interval: 4 * time.Second}, View: func() relation.View { return w.view }, Leading: func() bool { return w.leading },
		Snapshots: func() recovery.SnapshotTimes { return w.snapshots }, Now: func() time.Time { return w.now },
	}
	return w
}

func (w *world) set(options spec.Options) {
	w.view.Spec = sample.Spec("10.1.0.0/16")
	maps.Copy(w.view.Spec.Master().Options, options)
}

func (w *world) scheduleBackups(last relation.Backup) {
	const folder = "/mnt/backups"
	w.set(spec.Options{catalog.OptBackupDestination: folder, catalog.OptBackupInterval: "1h"})
	w.view.Records["master/1"] = relation.Record{Backups: &relation.BackupsBag{Destination: folder, Since: time.Unix(100, 0), Last: last}}
}

func (w *world) probeCeph(p storage.Probe, err error) {
	w.view.Storage = &ledger.Storage{}
	w.ObserveCeph(p, err)
}

type values = map[string]float64

// scrape returns the metrics whose names have the prefix, by the rest of their names.
func (w *world) scrape(t sample.Tester, prefix string) values {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(w.Collector)
	families, err := registry.Gather()
	sample.Check(t, err)
	got := values{}
	for _, f := range families {
		if name, ok := strings.CutPrefix(f.GetName(), prefix); ok {
			got[name] = f.GetMetric()[0].GetGauge().GetValue()
		}
	}
	return got
}

func TestGauges(t *testing.T) {
	const rollout, etcd, backup, ceph = "coven_rollout_", "coven_etcd_", "coven_backup_", "coven_ceph_"
	warned := storage.Probe{Health: "HEALTH_WARN", Used: 1, Available: 2}
	for _, c := range []struct {
		name, prefix string
		arrange      func(*world)
		want         values
	}{
		{"no rollout", rollout, func(*world) {}, values{"in_progress": 0, "halted": 0, "units_behind": 0, "turns": 0}},
		{"one node has moved, and one has a turn", rollout, func(w *world) {
			w.view.Spec.Revision++
			w.view.Records["master/0"].Rollout.Running.Revision++
			w.view.Rollout.Put(ledger.Turn{Unit: "master/1"})
		}, values{"in_progress": 1, "halted": 0, "units_behind": 3, "turns": 1}},
		{"a kubelet has yet to be upgraded", rollout, func(w *world) { w.view.Records["worker/0"].Rollout.Running.Node = "older" },
			values{"in_progress": 1, "halted": 0, "units_behind": 1, "turns": 0}},
		{"only the add-ons are behind", rollout, func(w *world) { w.view.Rollout.Addons.Payload = "older" },
			values{"in_progress": 1, "halted": 0, "units_behind": 0, "turns": 0}},
		{"a node renews its certificates", rollout, func(w *world) {
			w.view.Rollout.Put(ledger.Turn{Unit: "worker/0", Step: ledger.Step{To: ledger.Setup{Renewal: 1}}})
		}, values{"in_progress": 0, "halted": 0, "units_behind": 0, "turns": 1}},
		{"halted", rollout, func(w *world) {
			w.view.Spec.Revision++
			w.view.Rollout.Halt = ledger.Halt{Revision: w.view.Spec.Revision, Cause: "a bad flag"}
		}, values{"in_progress": 0, "halted": 1, "units_behind": 4, "turns": 0}},

		{"etcd was read", etcd, func(w *world) { w.ObserveEtcd(upkeep.Usage{Bytes: 2, InUse: 1, Quota: 3}) }, values{"size_bytes": 2, "in_use_bytes": 1, "quota_bytes": 3}},
		{"etcd has long been silent", etcd, func(w *world) { w.ObserveEtcd(upkeep.Usage{}); w.now = w.now.Add(3 * time.Minute) }, values{}},
		{"no snapshot yet", etcd, func(w *world) { w.snapshots.Began = time.Unix(100, 0) }, values{"snapshot_due_timestamp_seconds": 100 + 6*3600}},
		{"a snapshot", etcd, func(w *world) { w.snapshots.Began, w.snapshots.Last = time.Unix(100, 0), time.Unix(200, 0) },
			values{"snapshot_timestamp_seconds": 200, "snapshot_due_timestamp_seconds": 200 + 6*3600}},
		{"snapshots were turned off", etcd, func(w *world) {
			w.set(spec.Options{catalog.OptSnapshotInterval: "0"})
			w.snapshots.Last = time.Unix(200, 0)
		}, values{"snapshot_timestamp_seconds": 200}},

		{"no backups are scheduled", backup, func(*world) {}, values{}},
		{"the first backup is due at once", backup, func(w *world) { w.scheduleBackups(relation.Backup{}) }, values{"due_timestamp_seconds": 100}},
		{"another master took a backup", backup, func(w *world) { w.scheduleBackups(relation.Backup{Taken: time.Unix(200, 0), Bytes: 7}) },
			values{"due_timestamp_seconds": 3800, "success_timestamp_seconds": 200, "size_bytes": 7}},
		{"backups are taken only when asked for", backup, func(w *world) {
			w.scheduleBackups(relation.Backup{Taken: time.Unix(200, 0), Bytes: 7})
			w.view.Spec.Master().Options[catalog.OptBackupInterval] = "0"
		}, values{"success_timestamp_seconds": 200, "size_bytes": 7}},

		{"Ceph warns", ceph, func(w *world) { w.probeCeph(warned, nil) }, values{"up": 1, "health_status": 1, "pool_used_bytes": 1, "pool_available_bytes": 2}},
		{"Ceph withholds its figures", ceph, func(w *world) { w.probeCeph(storage.Probe{}, nil) }, values{"up": 1}},
		{"Ceph is down", ceph, func(w *world) { w.probeCeph(warned, errors.New("timed out")) }, values{"up": 0}},
		{"Ceph was disconnected", ceph, func(w *world) { w.probeCeph(warned, nil); w.view.Storage = nil }, values{}},
		{"another master leads now", ceph, func(w *world) { w.probeCeph(warned, nil); w.leading = false }, values{}},
	} {
		w := newWorld(t)
		c.arrange(w)
		if diff := cmp.Diff(c.want, w.scrape(t, c.prefix)); diff != "" {
			t.Errorf("%s: %s", c.name, diff)
		}
	}
}

func TestEveryGaugeIsInTheManual(t *testing.T) {
	w := newWorld(t)
	w.ObserveEtcd(upkeep.Usage{})
	w.probeCeph(storage.Probe{Health: "HEALTH_OK", Used: 1}, nil)
	w.scheduleBackups(relation.Backup{Taken: w.now})
	w.snapshots.Last = w.now
	manual, err := os.ReadFile("../../../docs/monitoring.md")
	sample.Check(t, err)
	for name := range w.scrape(t, "") {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}
}
