package catalog

import (
	"fmt"
	"strconv"
	"time"
)

// The options of the scheduled snapshots.
const (
	OptSnapshotInterval = "snapshot-interval"
	OptSnapshotCount    = "snapshot-count"
)

const (
	minSnapshotInterval = 10 * time.Second
	maxSnapshotCount    = 1000
)

var backupOptions = []Option{
	{
		Name:        OptSnapshotInterval,
		Description: "Time between the snapshots of etcd that each master keeps on its own disk, such as 30m or 6h. 0 takes none.",
		Default:     "6h",
		Check:       checker(ParseSnapshotInterval),
	},
	{
		Name:        OptSnapshotCount,
		Description: "How many scheduled snapshots each master keeps. The oldest goes first.",
		Default:     "4",
		Check:       checker(ParseSnapshotCount),
	},
}

var backupActions []Action

// ParseSnapshotInterval returns zero if no snapshots are to be taken.
func ParseSnapshotInterval(value string) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil || d != 0 && d < minSnapshotInterval {
		return 0, fmt.Errorf("%q is not an interval; give a time from %s up, such as 6h, or 0 for no snapshots", value, minSnapshotInterval)
	}
	return d, nil
}

// ParseSnapshotCount refuses a count that would keep nothing.
func ParseSnapshotCount(value string) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < 1 || n > maxSnapshotCount {
		return 0, fmt.Errorf("%q is not a count; give a whole number from 1 to %d", value, maxSnapshotCount)
	}
	return n, nil
}
