// Package filesystem makes, checks and grows the file system on a block device.
package filesystem

import (
	"cmp"

	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

// Type is a file system's name in the kernel.
type Type string

// The types that the driver mounts.
const (
	Ext4 Type = "ext4"
	XFS  Type = "xfs"
)

// MinSize is the smallest device that is worth formatting, or that mkfs accepts.
func (t Type) MinSize() int64 {
	if t == XFS {
		return 300 * volume.MiB
	}
	return 16 * volume.MiB
}

// Signature is what a device shows of its content. The zero value is nothing known.
type Signature struct {
	// Type may also be a partition table or any other format.
	Type Type
	UUID string
}

// Decide returns the type to mount a device as, and whether to format it first. An empty wanted accepts ext4 and
// XFS. ownUUID is the UUID that the driver formats this image with.
func Decide(state volume.State, found Signature, wanted Type, ownUUID string) (as Type, format bool, err error) {
	nothing := found == Signature{}
	switch {
	// The driver mounts an image only after it has left Formatting, so one in that state holds no user's data.
	case state == volume.Blank && nothing, state == volume.Formatting && (nothing || found.UUID == ownUUID):
		return cmp.Or(wanted, Ext4), true, nil
	case nothing && state == volume.Foreign:
		return "", false, volume.Errorf(codes.FailedPrecondition, "it shows no file system, and Coven never formats an image that it did not create; repair or format it by hand")
	case nothing:
		return "", false, volume.Errorf(codes.FailedPrecondition, "it has held data and shows no file system, so it is damaged or was used as a raw device, and Coven never formats it; repair it by hand, or use it with volumeMode Block")
	case found.Type != Ext4 && found.Type != XFS:
		return "", false, volume.Errorf(codes.FailedPrecondition, "it holds %s, and Coven never formats over that; use it with volumeMode Block", found.Type)
	case wanted != "" && found.Type != wanted:
		return "", false, volume.Errorf(codes.FailedPrecondition, "it holds %s and not %s, and Coven never formats over that; set the volume's fsType to %[1]s", found.Type, wanted)
	}
	return found.Type, false, nil
}
