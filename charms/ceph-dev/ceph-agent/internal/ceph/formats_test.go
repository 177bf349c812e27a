package ceph

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[Identity](t, "ceph-dev-identity")
}
