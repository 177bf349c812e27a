package remote

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[Settings](t, "remote-settings")
	formats.File[record](t, "remote-machine")
}
