package spec

import (
	"time"

	"coven/shared/catalog"
)

// Snapshots is the schedule of each master's snapshots of etcd.
type Snapshots struct {
	// Interval is zero if none are taken.
	Interval time.Duration
	Count    int
}

// Snapshots reads the schedule from a valid spec.
func (s Spec) Snapshots() (schedule Snapshots) {
	option := s.options(s.MasterApp())
	schedule.Interval, _ = catalog.ParseSnapshotInterval(option(catalog.OptSnapshotInterval))
	schedule.Count, _ = catalog.ParseSnapshotCount(option(catalog.OptSnapshotCount))
	return schedule
}
