package upkeep

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[storedQuota](t, "etcd-quota")
}
