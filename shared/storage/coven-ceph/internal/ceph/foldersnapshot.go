//go:build ceph

package ceph

import (
	"context"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/ceph/go-ceph/cephfs"
	"google.golang.org/grpc/codes"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// snapshotsFolder is the hidden folder in which CephFS shows a folder's snapshots.
const snapshotsFolder = ".snap"

// folderSnapshots is the snapshotStore of a file system.
type folderSnapshots struct {
	tree    tree
	records snapshotRecords
}

// holder returns the folder that has the snapshot: the volume's own, or the one that it became when it was deleted.
func (t tree) holder(s volume.Snapshot) (string, error) {
	for _, folder := range []string{s.Volume.Path(), s.Volume.Path() + deletingSuffix} {
		if found, err := t.exists(path.Join(folder, snapshotsFolder, s.Name)); err != nil || found {
			return folder, err
		}
	}
	return "", errNoSnapshot(s)
}

func (store folderSnapshots) volumeSize(h volume.Handle) (int64, error) {
	if err := store.tree.find(h.Path()); err != nil {
		return 0, err
	}
	return store.tree.quota(h.Path())
}

func (store folderSnapshots) findSnapshot(s volume.Snapshot) (info volume.SnapshotInfo, err error) {
	folder, err := store.tree.holder(s)
	if err != nil {
		return info, err
	}
	record, err := store.records.read(s.Name)
	if err != nil {
		return info, err
	}
	if record != nil && record.Volume == s.Volume {
		return volume.SnapshotInfo{Size: record.Size, Created: record.Created}, nil
	}
	// For a snapshot that another took, the last change of its folder is the best guess.
	stat, err := store.tree.mount.Statx(path.Join(folder, snapshotsFolder, s.Name), cephfs.StatxBasicStats, 0)
	if err != nil {
		return info, err
	}
	return volume.SnapshotInfo{Created: time.Unix(stat.Ctime.Sec, stat.Ctime.Nsec)}, nil
}

func (store folderSnapshots) addSnapshot(s volume.Snapshot) error {
	err := store.tree.mount.MakeDir(path.Join(s.Volume.Path(), snapshotsFolder, s.Name), 0o755)
	switch config := store.records.config; {
	case denied(err):
		return volume.Errorf(codes.PermissionDenied, `Ceph does not let client.%s take snapshots of %s; run "ceph auth caps client.%[1]s %[3]s" and "ceph fs set %[2]s allow_new_snaps true"`,
			config.User, s.Volume.Store, quoted(storage.ControllerCapabilities(config.Pool, config.FileSystem)))
	case isErrno(err, syscall.EMLINK):
		return volume.Errorf(codes.FailedPrecondition, "the folder is at its limit of snapshots; delete some, or raise Ceph's mds_max_snaps_per_dir")
	}
	return err
}

// settleSnapshot only syncs. The MDS tells its clients of the snapshot, and has them write out what belongs in it.
func (store folderSnapshots) settleSnapshot(volume.Snapshot) error { return store.tree.mount.SyncFs() }

func (store folderSnapshots) removeSnapshot(ctx context.Context, s volume.Snapshot) error {
	t := store.tree
	folder, err := t.holder(s)
	if err == nil {
		err = ignoring(syscall.ENOENT, t.mount.RemoveDir(path.Join(folder, snapshotsFolder, s.Name)))
	}
	if unlessNotFound(err) != nil {
		return err
	}
	if s.Volume.IsFolderOf(store.records.config.Cluster) {
		if err := t.purge(ctx, store.records, s.Volume); err != nil {
			return err
		}
	}
	return t.mount.SyncFs()
}

// keptForSnapshots reports whether a deleted volume's folder has snapshots, all of them this cluster's.
func (t tree) keptForSnapshots(records snapshotRecords, h volume.Handle) (kept bool, err error) {
	entries, err := t.firstEntries(path.Join(h.Path()+deletingSuffix, snapshotsFolder))
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		// A name that starts with an underscore is a snapshot of a folder above.
		if strings.HasPrefix(entry.Name(), "_") {
			continue
		}
		if kept, err = records.owns(volume.Snapshot{Volume: h, Name: entry.Name()}); err != nil || !kept {
			return false, err
		}
	}
	return kept, nil
}
