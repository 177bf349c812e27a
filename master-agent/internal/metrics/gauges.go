package metrics

import (
	"cmp"
	"slices"
	"time"

	"coven/master-agent/internal/recovery"
	"coven/master-agent/internal/upkeep"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
)

// facts is all that the gauges are worked out from.
type facts struct {
	view      relation.View
	leading   bool
	snapshots recovery.SnapshotTimes
	// etcd and ceph are nil if no recent pass has read them.
	etcd *upkeep.Usage
	ceph *cephAnswer
}

type cephAnswer struct {
	storage.Probe
	up bool
}

type gauge struct {
	name, help string
	value      float64
}

// gauges leaves out what is not known or not in use, so that no alert takes it for a zero.
func gauges(f facts) []gauge {
	leader := gauge{"coven_leader", "1 on the master that leads.", oneIf(f.leading)}
	return slices.Concat([]gauge{leader}, rolloutGauges(f.view), etcdGauges(f.etcd), snapshotGauges(f), backupGauges(f.view), cephGauges(f))
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// timestamp has no gauge for the zero time.
func timestamp(name, help string, t time.Time) []gauge {
	if t.IsZero() {
		return nil
	}
	return []gauge{{name, help, float64(t.Unix())}}
}

func rolloutGauges(v relation.View) []gauge {
	behind, wanted := 0, ledger.SetupOf(v.Spec)
	for _, n := range v.RolloutNodes() {
		if !n.Running.Follows(wanted) {
			behind++
		}
	}
	_, halted := v.Halted()
	// A renewal of certificates leaves no node behind, so it would pass for a rollout that does not move.
	moving := slices.ContainsFunc(v.Rollout.Turns, func(t ledger.Turn) bool { return !t.OnlyRenews() })
	unfinished := behind > 0 || moving || !v.Rollout.Addons.Equal(ledger.AddonsOf(v.Spec))
	return []gauge{
		{"coven_spec_revision", "The newest revision of the spec.", float64(v.Spec.Revision)},
		{"coven_rollout_in_progress", "1 while nodes or add-ons are moving to the spec.", oneIf(unfinished && !halted)},
		{"coven_rollout_halted", "1 while the newest revision is halted.", oneIf(halted)},
		{"coven_rollout_units_behind", "Nodes that do not run the newest revision and payload.", float64(behind)},
		{"coven_rollout_turns", "Nodes that have a turn to restart something.", float64(len(v.Rollout.Turns))},
	}
}

func etcdGauges(u *upkeep.Usage) []gauge {
	if u == nil {
		return nil
	}
	return []gauge{
		{"coven_etcd_size_bytes", "Size of this master's etcd database, which counts against the quota.", float64(u.Bytes)},
		{"coven_etcd_in_use_bytes", "The part of the database that holds data.", float64(u.InUse)},
		{"coven_etcd_quota_bytes", "Size at which etcd stops taking writes.", float64(u.Quota)},
	}
}

// snapshotGauges has the first snapshot due one interval after the master got its data.
func snapshotGauges(f facts) []gauge {
	var due time.Time
	if from, interval := cmp.Or(f.snapshots.Last, f.snapshots.Began), f.view.Spec.Snapshots().Interval; interval > 0 && !from.IsZero() {
		due = from.Add(interval)
	}
	return slices.Concat(
		timestamp("coven_etcd_snapshot_timestamp_seconds", "When this master took its last scheduled snapshot of etcd.", f.snapshots.Last),
		timestamp("coven_etcd_snapshot_due_timestamp_seconds", "When its next snapshot is due.", due),
	)
}

// backupGauges has the first backup due as soon as the destination is set.
func backupGauges(v relation.View) (all []gauge) {
	schedule, known := v.Spec.Backups(), v.Backups()
	if !schedule.Destination.IsSet() {
		return nil
	}
	due := known.Since
	if last := known.Last; !last.Taken.IsZero() {
		due = last.Taken.Add(schedule.Interval)
		all = []gauge{
			{"coven_backup_success_timestamp_seconds", "When the last good backup at the destination was taken.", float64(last.Taken.Unix())},
			{"coven_backup_size_bytes", "Size of that backup.", float64(last.Bytes)},
		}
	}
	if !schedule.Scheduled() {
		return all
	}
	return append(all, timestamp("coven_backup_due_timestamp_seconds", "When the next scheduled backup is due.", due)...)
}

// cephStatuses is in the order of the values that Ceph's own exporter gives them.
var cephStatuses = []string{"HEALTH_OK", "HEALTH_WARN", "HEALTH_ERR"}

// cephGauges come from the leader alone, since no other master probes Ceph.
func cephGauges(f facts) []gauge {
	if f.ceph == nil || !f.leading || f.view.Storage == nil {
		return nil
	}
	all := []gauge{{"coven_ceph_up", "1 if Ceph answered the last probe.", oneIf(f.ceph.up)}}
	if !f.ceph.up {
		return all
	}
	// Ceph may refuse Coven's user either answer.
	if status := slices.Index(cephStatuses, f.ceph.Health); status >= 0 {
		all = append(all, gauge{"coven_ceph_health_status", "0 for HEALTH_OK, 1 for HEALTH_WARN and 2 for HEALTH_ERR.", float64(status)})
	}
	if f.ceph.Used+f.ceph.Available > 0 {
		all = append(all,
			gauge{"coven_ceph_pool_used_bytes", "Data in the cluster's pool, not counting replicas.", float64(f.ceph.Used)},
			gauge{"coven_ceph_pool_available_bytes", "Data that the pool can still take.", float64(f.ceph.Available)},
		)
	}
	return all
}
