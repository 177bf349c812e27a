package recovery

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[receipt](t, "restore-receipt")
}
