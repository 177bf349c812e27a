//go:build ceph

package ceph

import (
	"context"

	"github.com/ceph/go-ceph/rbd"
	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

// ImageState returns an image's state and ID. An image is Blank only if its record says so and Ceph holds no data
// for it, because any client with a key can write to it without the driver.
func (c Cluster) ImageState(ctx context.Context, h volume.Handle) (state volume.State, id string, err error) {
	err = c.withImage(ctx, h, func(i image) error {
		r, err := i.pool.record(h.Name)
		if id = i.id; err != nil || r.ImageID != id {
			return err
		}
		if r.State == volume.Deleting {
			return volume.Errorf(codes.NotFound, "it is being deleted")
		}
		if state = r.State; state != volume.Blank {
			return nil
		}
		written, err := i.hasData()
		if written {
			state = volume.Used
		}
		return err
	})
	return state, id, err
}

func (i image) hasData() (found bool, err error) {
	size, err := i.rbd.GetSize()
	if err != nil {
		return false, err
	}
	const step = 16 << 30
	for offset := uint64(0); offset < size && !found && err == nil; offset += step {
		err = i.rbd.DiffIterate(rbd.DiffIterateConfig{
			Offset: offset, Length: min(step, size-offset), IncludeParent: rbd.IncludeParent,
			Callback: func(_, _ uint64, _ int, _ any) int {
				found = true
				return 0
			},
		})
	}
	return found, err
}

// AdvanceState moves an image that the driver created to Formatting or Used.
func (c Cluster) AdvanceState(ctx context.Context, h volume.Handle, to volume.State) error {
	return c.withImage(ctx, h, func(i image) error {
		r, err := i.pool.record(h.Name)
		ours := r.ImageID == i.id
		switch {
		case err != nil, ours && r.State == to:
			return err
		case ours && (r.State == volume.Blank || r.State == volume.Formatting):
			r.State = to
			return i.pool.save(h.Name, &r)
		case to == volume.Formatting:
			return volume.Errorf(codes.Aborted, "it came into use meanwhile; try again")
		}
		return nil
	})
}
