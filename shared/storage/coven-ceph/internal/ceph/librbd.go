//go:build ceph

package ceph

// This file has the two calls that go-ceph lacks.

// #cgo LDFLAGS: -lrados -lrbd
// #include <stdlib.h>
// #include <rados/librados.h>
// #include <rbd/librbd.h>
import "C"

import (
	"cmp"
	"syscall"
	"unsafe"

	"github.com/ceph/go-ceph/rados"
)

// libraryError is a negative errno, as go-ceph's errors hold one.
type libraryError int

func (e libraryError) Error() string  { return syscall.Errno(-e).Error() }
func (e libraryError) ErrorCode() int { return int(e) }

func errorOf(result C.int) error {
	if result < 0 {
		return libraryError(result)
	}
	return nil
}

// newSnapshotID has the monitors allot an ID. One that no image ever gets takes no space.
func newSnapshotID(io *rados.IOContext) (uint64, error) {
	var id C.rados_snap_t
	err := errorOf(C.rados_ioctx_selfmanaged_snap_create(C.rados_ioctx_t(io.Pointer()), &id))
	return uint64(id), err
}

// removeSnapshotByID also removes a snapshot that a crash has left in the image's trash, where it has no name.
func removeSnapshotByID(io *rados.IOContext, imageName string, id uint64) error {
	name := C.CString(imageName)
	defer C.free(unsafe.Pointer(name))
	var opened C.rbd_image_t
	if err := errorOf(C.rbd_open(C.rados_ioctx_t(io.Pointer()), name, &opened, nil)); err != nil {
		return err
	}
	return cmp.Or(errorOf(C.rbd_snap_remove_by_id(opened, C.uint64_t(id))), errorOf(C.rbd_close(opened)))
}
