package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

// copyWait is the longest that a call waits for a copy.
const copyWait = 45 * time.Second

// source is what a new volume is copied from.
type source struct {
	volume.Snapshot
	// temporary is set for a clone, whose snapshot is taken for the copy and deleted after it.
	temporary bool
}

// sourceOf reads the content source of the new volume h.
func sourceOf(content *csi.VolumeContentSource, h volume.Handle) (from source, err error) {
	switch {
	case content.GetSnapshot() != nil:
		from.Snapshot, err = snapshotOf(content.GetSnapshot().GetSnapshotId())
	case content.GetVolume() != nil:
		from.Name, from.temporary = volume.CloneSnapshotName(h), true
		from.Volume, err = handleOf(content.GetVolume().GetVolumeId(), requiredFields{})
	default:
		err = invalid("the content source is neither a snapshot nor a volume")
	}
	switch {
	case err != nil:
	case from.Volume == h:
		err = invalid("a volume cannot be its own source; use another name")
	case from.Volume.Kind != h.Kind:
		err = invalid("the source is in %s and the class makes volumes in %s; use a class of the source's type", from.Volume.Kind, h.Kind)
	}
	return from, err
}

// createFrom makes a restored volume or a clone, and returns the size that it has. With an empty source it stops
// a copy that is under way.
func (c *Controller) createFrom(ctx context.Context, h volume.Handle, from *csi.VolumeContentSource, size int64) (int64, error) {
	if from.GetType() == nil {
		c.copies.stop(h)
	}
	wait := copyWait
	if deadline, has := ctx.Deadline(); has {
		// Answering before the caller gives up tells it why the volume is not ready.
		wait = min(wait, time.Until(deadline)*3/4)
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var actual int64
	err := c.operations.run(waiting, "create", h.String(), func(ctx context.Context) (err error) {
		// A copy takes as long as its data needs.
		actual, err = c.fill(context.WithoutCancel(ctx), h, from, size)
		c.copies.setFailure(h, err)
		return err
	})
	switch last := c.copies.failure(h); {
	case err == nil:
		return actual, nil
	case waiting.Err() == nil:
		return 0, err
	case last != nil:
		return 0, volume.Errorf(codes.Aborted, "its data is being copied again, after a try failed: %w", last)
	}
	return 0, volume.Errorf(codes.Aborted, "its data is still being copied")
}

// fill starts over unless the volume is finished. If it fails with the code of a refusal, even that of the source,
// nothing is left in Ceph.
func (c *Controller) fill(ctx context.Context, h volume.Handle, from *csi.VolumeContentSource, size int64) (int64, error) {
	if finished, err := c.tidy(ctx, h); err != nil || finished > 0 {
		return finished, err
	}
	failure := c.copy(ctx, h, from, size)
	finished, err := c.tidy(ctx, h)
	switch {
	case err != nil && failure != nil:
		return 0, volume.Errorf(codes.Aborted, "%w; and what was made is still there: %w", failure, err)
	case err != nil || finished > 0:
		return finished, err
	case failure == nil:
		return 0, volume.Errorf(codes.Aborted, "another call removed it meanwhile; try again")
	}
	return 0, failure
}

func (c *Controller) copy(ctx context.Context, h volume.Handle, content *csi.VolumeContentSource, size int64) error {
	from, err := sourceOf(content, h)
	if err != nil {
		return err
	}
	get := c.Snapshots.FindSnapshot
	if from.temporary {
		get = c.takeSnapshot
	}
	info, err := get(ctx, from.Snapshot)
	if err != nil {
		return err
	}
	if size < info.Size {
		return volume.Errorf(codes.OutOfRange, "its source has %d MiB; ask for at least that", (info.Size+volume.MiB-1)/volume.MiB)
	}
	return c.copies.run(ctx, h, func(ctx context.Context) error { return c.Volumes.Copy(ctx, h, from.Snapshot, size) })
}

// tidy removes an unfinished volume and a clone's snapshot. It returns the size of a finished volume, or else zero.
func (c *Controller) tidy(ctx context.Context, h volume.Handle) (finished int64, err error) {
	if finished, err = c.Volumes.Discard(ctx, h); err != nil {
		return 0, err
	}
	return finished, c.deleteCloneSnapshot(ctx, h)
}

// deleteCloneSnapshot deletes the snapshot that h was being cloned from, if there is one.
func (c *Controller) deleteCloneSnapshot(ctx context.Context, h volume.Handle) error {
	s, err := c.Snapshots.OwnSnapshot(ctx, volume.CloneSnapshotName(h))
	if err != nil || s == nil {
		return err
	}
	if err := c.deleteSnapshot(ctx, *s); err != nil {
		return fmt.Errorf("the snapshot that it was cloned from is still there: %w", err)
	}
	return nil
}
