//go:build ceph

package ceph

import (
	"encoding/json"
	"fmt"
	"syscall"

	"github.com/ceph/go-ceph/rados"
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
	data := make([]byte, maxRecordBytes)
	n, err := p.io.Read(recordObject(image), data, 0)
	if err != nil {
		return r, ignoring(syscall.ENOENT, err)
	}
	if err := json.Unmarshal(data[:n], &r); err != nil {
		return r, fmt.Errorf("the object %s is damaged: %w", recordObject(image), err)
	}
	r.version, err = p.io.GetLastVersion()
	return r, err
}

// save writes a record, unless it was changed since it was read.
func (p pool) save(image string, r *record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	op := rados.CreateWriteOp()
	defer op.Release()
	if r.version == 0 {
		op.Create(rados.CreateExclusive)
	} else {
		op.AssertVersion(r.version)
	}
	op.WriteFull(data)
	if err := p.operate(op, recordObject(image)); err != nil {
		return err
	}
	r.version, err = p.io.GetLastVersion()
	return err
}

// operate runs an operation that asserts its object's version.
func (p pool) operate(op *rados.WriteOp, object string) error {
	err := op.Operate(p.io, object, rados.OperationNoFlag)
	if wrapped, ok := err.(rados.OperationError); ok && wrapped.OpError != nil { //nolint:errorlint // go-ceph returns it bare, and it does not unwrap.
		err = wrapped.OpError
	}
	if isErrno(err, syscall.EEXIST) || isErrno(err, syscall.ERANGE) || isErrno(err, syscall.EOVERFLOW) {
		return volume.Errorf(codes.Aborted, "another call changed it meanwhile; try again")
	}
	return err
}
