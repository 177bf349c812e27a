//go:build ceph

package ceph

import (
	"context"
	"encoding/json"
	"fmt"
	"syscall"

	"github.com/ceph/go-ceph/rados"
	"github.com/ceph/go-ceph/rbd"
	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

// record is a RADOS object that marks an image as the driver's. It is created before the image and removed after
// it, so a crash leaves no image unaccounted for. It is not in the image's metadata, because copies and clones
// inherit that.
type record struct {
	Cluster string       `json:"cluster"`
	State   volume.State `json:"state"`
	// ImageID tells the image from another that later takes its name.
	ImageID string `json:"imageID,omitempty"`

	// version is the object's version when it was read, or zero if it did not exist.
	version uint64
}

const maxRecordBytes = 4096

func recordObject(image string) string { return "coven_volume." + image }

// record reads an image's record. If there is none, the state is Foreign.
func (p pool) record(image string) (r record, err error) {
	version, err := p.readObject(recordObject(image), &r)
	r.version = version
	return r, err
}

// save writes a record, unless it was changed since it was read.
func (p pool) save(image string, r *record) (err error) {
	if err := p.writeObject(recordObject(image), r, r.version); err != nil {
		return err
	}
	r.version, err = p.io.GetLastVersion()
	return err
}

// readObject decodes an object's JSON, and returns its version. That is zero if there is no such object.
func (p pool) readObject(object string, into any) (version uint64, err error) {
	data := make([]byte, maxRecordBytes)
	n, err := p.io.Read(object, data, 0)
	if err != nil {
		return 0, ignoring(syscall.ENOENT, err)
	}
	if err := json.Unmarshal(data[:n], into); err != nil {
		return 0, fmt.Errorf("the object %s is damaged: %w", object, err)
	}
	return p.io.GetLastVersion()
}

// writeObject writes JSON to an object that still has that version.
func (p pool) writeObject(object string, value any, version uint64) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	op := rados.CreateWriteOp()
	defer op.Release()
	if version == 0 {
		op.Create(rados.CreateExclusive)
	} else {
		op.AssertVersion(version)
	}
	op.WriteFull(data)
	return p.operate(op, object)
}

func errDeleted() error {
	return volume.Errorf(codes.NotFound, "it was deleted, and stays in Ceph only until its snapshots are gone")
}

func errChanged() error {
	return volume.Errorf(codes.Aborted, "another call changed it meanwhile; try again")
}

// operate runs an operation that asserts its object's version.
func (p pool) operate(op *rados.WriteOp, object string) error {
	err := op.Operate(p.io, object, rados.OperationNoFlag)
	if wrapped, ok := err.(rados.OperationError); ok && wrapped.OpError != nil { //nolint:errorlint // go-ceph returns it bare, and it does not unwrap.
		err = wrapped.OpError
	}
	if isErrno(err, syscall.EEXIST) || isErrno(err, syscall.ERANGE) || isErrno(err, syscall.EOVERFLOW) {
		return errChanged()
	}
	return err
}

// ImageState returns an image's state and ID. An image is Blank only if its record says so and Ceph holds no data
// for it, because any client with a key can write to it without the driver.
func (c Cluster) ImageState(ctx context.Context, h volume.Handle) (state volume.State, id string, err error) {
	err = c.withImage(ctx, h, func(i image) error {
		r, err := i.pool.record(h.Name)
		if id = i.id; err != nil || r.ImageID != id {
			return err
		}
		if r.State == volume.Deleting {
			return errDeleted()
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
		case ours && r.State == volume.Deleting:
			return errDeleted()
		case to == volume.Formatting:
			return volume.Errorf(codes.Aborted, "it came into use meanwhile; try again")
		}
		return nil
	})
}
