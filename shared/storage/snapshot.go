package storage

import "coven/shared/host"

// SnapshotClass is the VolumeSnapshotClass for both kinds of volume.
const SnapshotClass = "ceph"

// SnapshotName is the name in Ceph of the snapshot that a CreateSnapshot request of that name makes.
func SnapshotName(request string) string { return "coven-" + host.Digest([]byte(request))[:32] }

// SnapshotHandle is the handle of that snapshot: its volume's handle, "@", and its name. It is known before the
// snapshot is made, so one that was left half made can be deleted.
func SnapshotHandle(volumeHandle, request string) string {
	return volumeHandle + "@" + SnapshotName(request)
}
