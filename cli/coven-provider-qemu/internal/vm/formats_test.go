package vm

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) { formats.File[machine](t, "qemu-machine") }
