package recovery

import (
	"time"

	"coven/shared/node/kubeadm"
)

// SnapshotTimes is where a master's schedule of snapshots stands.
type SnapshotTimes struct {
	// Last is when the newest scheduled snapshot was taken, and Began when the master got its data. Either may be zero.
	Last, Began time.Time
}

// Times reads one folder, and calls nothing.
func (s *Snapshots) Times() SnapshotTimes {
	times := SnapshotTimes{Began: modified(kubeadm.EtcdMarker)}
	if kept := snapshotsIn(s.Unit.Path(snapshotsDir, scheduledDir)); len(kept) > 0 {
		times.Last = modified(kept[len(kept)-1])
	}
	return times
}
