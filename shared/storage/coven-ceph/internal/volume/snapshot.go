package volume

import (
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"coven/shared/storage"
)

// Snapshot says where a snapshot is. Ceph keeps it with the image or folder that it was taken of.
type Snapshot struct {
	Volume Handle
	Name   string
}

// SnapshotInfo describes a snapshot that exists.
type SnapshotInfo struct {
	// Size is the size that the volume had. It is zero for a folder whose quota is not known.
	Size    int64
	Created time.Time
}

// ParseSnapshot reads a snapshot's handle. A malformed one names no snapshot, so its error has the code NotFound.
func ParseSnapshot(text string) (Snapshot, error) {
	if at := strings.LastIndex(text, "@"); at >= 0 && IsWord(text[at+1:]) {
		if h, err := Parse(text[:at]); err == nil {
			return Snapshot{h, text[at+1:]}, nil
		}
	}
	return Snapshot{}, Errorf(codes.NotFound, "%q is not a snapshot's handle; write rbd:POOL/IMAGE@NAME or cephfs:FILESYSTEM/PATH@NAME", text)
}

func (s Snapshot) String() string { return s.Volume.String() + "@" + s.Name }

// CloneSnapshotName names the temporary snapshot that a clone is copied from. It follows from the clone's handle,
// so whoever deletes the clone finds a snapshot that a crash has left.
func CloneSnapshotName(clone Handle) string { return storage.SnapshotName("\x00" + clone.String()) }
