//go:build ceph

package ceph

import (
	"context"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// byKind calls inPool for an RBD volume, or inTree for a CephFS one.
func (c Cluster) byKind(ctx context.Context, h volume.Handle, inPool func(pool) (int64, error), inTree func(tree) (int64, error)) (size int64, err error) {
	err = c.withSession(ctx, func(s session) error {
		if h.Kind == storage.RBD {
			return s.withPool(h.Store, func(p pool) (err error) { size, err = inPool(p); return err })
		}
		return s.withTree(h.Store, "/", func(t tree) (err error) { size, err = inTree(t); return err })
	})
	return size, err
}

// Create makes a volume unless it exists, and returns the size that it has.
func (c Cluster) Create(ctx context.Context, h volume.Handle, size int64) (int64, error) {
	return c.byKind(ctx, h,
		func(p pool) (int64, error) {
			return p.createImage(snapshotRecords{p.session, c.Config}, h, size, volume.Blank)
		},
		func(t tree) (int64, error) { return t.createFolder(h.Path(), size) })
}

// Grow makes a volume no smaller than size, and returns the size that it has.
func (c Cluster) Grow(ctx context.Context, h volume.Handle, size int64) (int64, error) {
	return c.byKind(ctx, h,
		func(p pool) (int64, error) { return p.growImage(h.Name, size) },
		func(t tree) (int64, error) { return t.growFolder(h.Path(), size) })
}

// Find fails with NotFound unless the volume exists.
func (c Cluster) Find(ctx context.Context, h volume.Handle) error {
	_, err := c.byKind(ctx, h,
		func(p pool) (int64, error) { return p.findImage(h.Name) },
		func(t tree) (int64, error) { return 0, t.find(h.Path()) })
	return err
}

// Delete removes a volume that this cluster created, or finishes doing so. What its snapshots need goes with the last of them.
func (c Cluster) Delete(ctx context.Context, h volume.Handle) error {
	_, err := c.byKind(ctx, h,
		func(p pool) (int64, error) {
			return 0, p.deleteImage(snapshotRecords{p.session, c.Config}, h, func(volume.State) bool { return true })
		},
		func(t tree) (int64, error) { return 0, t.deleteFolder(ctx, snapshotRecords{t.session, c.Config}, h) })
	return unlessPoolIsGone(h, err)
}

// unlessPoolIsGone lets a deletion succeed without its pool. A missing file system may just be hidden from this user.
func unlessPoolIsGone(h volume.Handle, err error) error {
	if h.Kind == storage.RBD {
		return unlessNotFound(err)
	}
	return err
}
