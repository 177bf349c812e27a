//go:build ceph

package ceph

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"syscall"

	"github.com/ceph/go-ceph/rbd"
	"google.golang.org/grpc/codes"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// copyOptions allow for large requests. Without CephFS's cache, a write that fails says so at once.
func copyOptions() map[string]string {
	return map[string]string{"rados_mon_op_timeout": "15", "rados_osd_op_timeout": "120", "client_oc": "false", "client_acl_type": "posix_acl"}
}

// Copy makes a volume with the content of a snapshot. The volume shares nothing with the snapshot, so either can be
// deleted first. The controller of an earlier leader may still be making the same volume: only one of the two finishes.
func (c Cluster) Copy(ctx context.Context, to volume.Handle, from volume.Snapshot, size int64) error {
	s, err := c.connect(ctx, copyOptions())
	if err != nil {
		return err
	}
	defer s.conn.Shutdown()
	records := snapshotRecords{s, c.Config}
	return c.explain(records.withStore(from.Volume, func(store snapshotStore) error {
		before, err := store.findSnapshot(from)
		if err != nil {
			return err
		}
		// A snapshot that is deleted while it is read may give zeroes in place of an error.
		stillThere := func() error {
			after, err := store.findSnapshot(from)
			if err == nil && !after.Created.Equal(before.Created) {
				return volume.Errorf(codes.Aborted, "the snapshot was replaced while it was copied; try again")
			}
			return err
		}
		if to.Kind == storage.RBD {
			return s.withPool(to.Store, func(p pool) error { return p.copyImage(records, to, from, size, stillThere) })
		}
		return s.withTree(to.Store, "/", func(t tree) error { return t.copyFolder(ctx, records, to, from, size, stillThere) })
	}))
}

func (p pool) copyImage(records snapshotRecords, to volume.Handle, from volume.Snapshot, size int64, check func() error) error {
	if _, err := p.createImage(records, to, size, volume.Copying); err != nil {
		return err
	}
	target, err := rbd.OpenImage(p.io, to.Name, rbd.NoSnapshot)
	if err != nil {
		return err
	}
	r, err := p.fillImage(target, from)
	if err := errors.Join(err, target.Close()); err != nil {
		return err
	}
	if err := check(); err != nil {
		return err
	}
	// A Blank image that holds data counts as Used. The copy of a volume that was never formatted is formatted.
	r.State = volume.Blank
	return p.save(to.Name, &r)
}

// fillImage holds the image's lock while it writes, so no node can attach it meanwhile.
func (p pool) fillImage(target *rbd.Image, from volume.Snapshot) (r record, err error) {
	if err := target.LockAcquire(rbd.LockModeExclusive); err != nil {
		return r, volume.Errorf(codes.Aborted, "another call has locked it (%w); try again", err)
	}
	id, err := target.GetId()
	if err != nil {
		return r, err
	}
	if r, err = p.record(target.GetName()); err != nil {
		return r, err
	}
	if r.State != volume.Copying || r.ImageID != id {
		return r, errChanged()
	}
	return r, p.session.withPool(from.Volume.Store, func(source pool) error {
		snapshot, err := rbd.OpenImageReadOnly(source.io, from.Volume.Name, from.Name)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		if err := snapshot.Copy2(target); err != nil {
			return err
		}
		return target.Flush()
	})
}

// copyFolder copies into a folder of its own below copyingSuffix, and renames that when it is complete. Discarding
// moves that folder away, which makes the copy fail.
func (t tree) copyFolder(ctx context.Context, records snapshotRecords, to volume.Handle, from volume.Snapshot, size int64, check func() error) error {
	copying := to.Path() + copyingSuffix
	attempt := path.Join(copying, rand.Text())
	if err := t.mount.MakeDirs(attempt, 0o755); err != nil {
		return err
	}
	holder, err := t.holder(from)
	if err != nil {
		return err
	}
	// With the source's folder as the root, the copy goes on if that folder is renamed for deletion.
	err = records.session.withTree(from.Volume.Store, holder, func(source tree) error {
		return newTreeCopy(source, t).folder(ctx, path.Join("/", snapshotsFolder, from.Name), attempt)
	})
	if err != nil {
		return err
	}
	if err := errors.Join(check(), t.setQuota(attempt, size)); err != nil {
		return err
	}
	// Renaming would replace an empty folder.
	if made, err := t.exists(to.Path()); err != nil {
		return err
	} else if made {
		return errChanged()
	}
	if err := t.mount.Rename(attempt, to.Path()); err != nil {
		return err
	}
	return errors.Join(ignoring(syscall.ENOENT, t.mount.RemoveDir(copying)), t.mount.SyncFs())
}

// Discard removes what there is of an unfinished volume, and returns zero. It leaves a finished one, and returns its size.
func (c Cluster) Discard(ctx context.Context, h volume.Handle) (int64, error) {
	return c.byKind(ctx, h,
		func(p pool) (int64, error) {
			unfinished := func(state volume.State) bool { return !state.Finished() }
			if err := p.deleteImage(snapshotRecords{p.session, c.Config}, h, unfinished); err != nil {
				return 0, err
			}
			r, err := p.record(h.Name)
			if err != nil || !r.State.Finished() {
				return 0, err
			}
			id, size, err := p.identify(h.Name)
			if err == nil && id != r.ImageID {
				return 0, errNameTaken(h.Name)
			}
			return size, err
		},
		func(t tree) (int64, error) {
			if err := t.discardCopy(ctx, snapshotRecords{t.session, c.Config}, h); err != nil {
				return 0, err
			}
			quota, err := t.quota(h.Path())
			return quota, ignoring(syscall.ENOENT, err)
		})
}

// discardCopy removes an unfinished copy, and what an earlier deletion has left.
func (t tree) discardCopy(ctx context.Context, records snapshotRecords, h volume.Handle) error {
	return t.removeFolder(ctx, records, h, h.Path()+copyingSuffix)
}
