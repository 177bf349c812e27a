package restore

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[journal](t, "restore-journal")
}
