package local

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[model](t, "local-model")
	formats.File[machine](t, "local-machine")
}
