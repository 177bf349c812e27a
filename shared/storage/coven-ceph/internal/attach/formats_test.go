package attach

import (
	"testing"

	"coven/shared/storage/coven-ceph/internal/volume"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[*record](t, "ceph-attachment")
	formats.File[Export](t, "ceph-export")
	formats.Document[volume.Claim](t, "ceph-claim")
}
