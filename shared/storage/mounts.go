package storage

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/host"
)

// MountsDir has a folder for each volume on the machine. It is gone after a reboot, as the mounts are.
const MountsDir = host.RunDir + "/ceph-volumes"

// The files in such a folder that the agent reads.
const (
	RecordFile = "volume.json"
	// UserFile names the Ceph user that the volume is attached with. Older drivers wrote none.
	UserFile = "user"
	// StaleLockFile names the Ceph client whose lock the driver waits for the leader to break.
	StaleLockFile = "stale-lock"
)

// Mount is a volume that the driver has on this machine, or is attaching.
type Mount struct {
	Handle    string
	User      string
	StaleLock string
	// Targets are the paths at which pods have it.
	Targets []string
}

// ReadMounts lists the volumes in dir. One whose user cannot be read has AnyUser, so that no user is deleted under it.
func ReadMounts(dir string) (mounts []Mount) {
	for _, path := range host.Glob(filepath.Join(dir, "*", RecordFile)) {
		var record struct {
			Data struct {
				Handle  struct{ Kind, Store, Name string }
				Targets map[string]bool
			}
		}
		// A record that cannot be read still counts as a mount.
		_ = json.Unmarshal(host.Content(path), &record)
		read := func(name string) string {
			return strings.TrimSpace(string(host.Content(filepath.Join(filepath.Dir(path), name))))
		}
		h := record.Data.Handle
		mounts = append(mounts, Mount{
			Handle: h.Kind + ":" + h.Store + "/" + h.Name, User: cmp.Or(read(UserFile), AnyUser), StaleLock: read(StaleLockFile),
			Targets: slices.Sorted(maps.Keys(record.Data.Targets)),
		})
	}
	return mounts
}
