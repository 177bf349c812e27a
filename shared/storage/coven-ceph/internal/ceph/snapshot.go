//go:build ceph

package ceph

import (
	"context"
	"errors"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// snapshotRecord is a RADOS object that marks a snapshot, of either kind, as this cluster's. It is created before
// the snapshot and removed after it, so a crash leaves no snapshot unaccounted for.
type snapshotRecord struct {
	Volume volume.Handle `json:"volume"`
	// Size and Created are kept for CephFS, whose snapshots show no quota.
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`
}

// snapshotRecords are one cluster's records.
type snapshotRecords struct {
	session session
	config  storage.Config
}

func (r snapshotRecords) object(name string) string {
	return "coven_snapshot." + r.config.Cluster + "." + name
}

// read returns nil if the cluster has no snapshot of that name.
func (r snapshotRecords) read(name string) (record *snapshotRecord, err error) {
	err = r.session.withPool(r.config.Pool, func(p pool) error {
		_, err := p.readObject(r.object(name), &record)
		return err
	})
	return record, unlessNotFound(err)
}

func (r snapshotRecords) create(name string, record snapshotRecord) error {
	return r.session.withPool(r.config.Pool, func(p pool) error { return p.writeObject(r.object(name), record, 0) })
}

func (r snapshotRecords) remove(name string) error {
	return r.session.withPool(r.config.Pool, func(p pool) error { return ignoring(syscall.ENOENT, p.io.Delete(r.object(name))) })
}

// owns reports whether this cluster took the snapshot.
func (r snapshotRecords) owns(s volume.Snapshot) (bool, error) {
	record, err := r.read(s.Name)
	return record != nil && record.Volume == s.Volume, err
}

// snapshotStore is the pool or the file system that holds a snapshot.
type snapshotStore interface {
	// volumeSize fails with NotFound if the volume is gone or deleted.
	volumeSize(volume.Handle) (int64, error)
	// findSnapshot fails with NotFound unless the snapshot exists.
	findSnapshot(volume.Snapshot) (volume.SnapshotInfo, error)
	addSnapshot(volume.Snapshot) error
	// settleSnapshot returns once no later write can end up in the snapshot.
	settleSnapshot(volume.Snapshot) error
	// removeSnapshot also removes a deleted volume that was kept only for this snapshot.
	removeSnapshot(context.Context, volume.Snapshot) error
}

func (r snapshotRecords) withStore(h volume.Handle, work func(snapshotStore) error) error {
	if h.Kind == storage.RBD {
		return r.session.withPool(h.Store, func(p pool) error { return work(imageSnapshots{p, r}) })
	}
	return r.session.withTree(h.Store, "/", func(t tree) error { return work(folderSnapshots{t, r}) })
}

func (c Cluster) withSnapshots(ctx context.Context, h volume.Handle, work func(snapshotRecords, snapshotStore) error) error {
	return c.withSession(ctx, func(s session) error {
		records := snapshotRecords{s, c.Config}
		return records.withStore(h, func(store snapshotStore) error { return work(records, store) })
	})
}

func errNoSnapshot(s volume.Snapshot) error {
	return volume.Errorf(codes.NotFound, "Ceph has no snapshot %s; check the snapshot's handle", s)
}

// CreateSnapshot takes a snapshot unless it exists.
func (c Cluster) CreateSnapshot(ctx context.Context, s volume.Snapshot) (info volume.SnapshotInfo, err error) {
	err = c.withSnapshots(ctx, s.Volume, func(records snapshotRecords, store snapshotStore) error {
		record, err := records.read(s.Name)
		if err != nil {
			return err
		}
		if record != nil && record.Volume != s.Volume {
			return volume.Errorf(codes.AlreadyExists, "a snapshot of that name was taken of %s; use another name", record.Volume)
		}
		switch _, err = store.findSnapshot(s); {
		case isNotFound(err):
			err = takeSnapshot(records, store, s)
		case err == nil && record == nil:
			err = volume.Errorf(codes.AlreadyExists, "a snapshot of that name is not one that this cluster took; use another name")
		}
		if err == nil {
			err = store.settleSnapshot(s)
		}
		if err == nil {
			info, err = store.findSnapshot(s)
		}
		return err
	})
	return info, err
}

func takeSnapshot(records snapshotRecords, store snapshotStore, s volume.Snapshot) error {
	// The record of an earlier try has a time and a size that may be out of date.
	if err := records.remove(s.Name); err != nil {
		return err
	}
	size, err := store.volumeSize(s.Volume)
	if err != nil {
		return err
	}
	if err := records.create(s.Name, snapshotRecord{s.Volume, size, time.Now().UTC()}); err != nil {
		return err
	}
	err = store.addSnapshot(s)
	// After any other error, Ceph may have taken the snapshot.
	if code := volume.Code(err); code == codes.FailedPrecondition || code == codes.PermissionDenied || code == codes.NotFound {
		return errors.Join(err, records.remove(s.Name))
	}
	return err
}

// FindSnapshot fails with NotFound unless the snapshot exists.
func (c Cluster) FindSnapshot(ctx context.Context, s volume.Snapshot) (info volume.SnapshotInfo, err error) {
	err = c.withSnapshots(ctx, s.Volume, func(_ snapshotRecords, store snapshotStore) (err error) {
		info, err = store.findSnapshot(s)
		return err
	})
	return info, err
}

// OwnSnapshot returns this cluster's snapshot of that name, which may be half made or half deleted. It returns nil
// if there is none.
func (c Cluster) OwnSnapshot(ctx context.Context, name string) (found *volume.Snapshot, err error) {
	err = c.withSession(ctx, func(s session) error {
		record, err := snapshotRecords{s, c.Config}.read(name)
		if record != nil {
			found = &volume.Snapshot{Volume: record.Volume, Name: name}
		}
		return err
	})
	return found, err
}

// DeleteSnapshot removes a snapshot that this cluster took, or finishes doing so.
func (c Cluster) DeleteSnapshot(ctx context.Context, s volume.Snapshot) error {
	err := c.withSnapshots(ctx, s.Volume, func(records snapshotRecords, store snapshotStore) error {
		ours, err := records.owns(s)
		if err != nil {
			return err
		}
		if !ours {
			if _, err := store.findSnapshot(s); err != nil {
				return unlessNotFound(err)
			}
			return volume.Errorf(codes.FailedPrecondition, "this cluster did not take it; set its deletion policy to Retain, and remove it in Ceph if it is to go")
		}
		if err := store.removeSnapshot(ctx, s); err != nil {
			return err
		}
		return records.remove(s.Name)
	})
	return unlessPoolIsGone(s.Volume, err)
}
