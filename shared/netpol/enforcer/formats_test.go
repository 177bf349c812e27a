package enforcer

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) { formats.File[attachments](t, "pod-addresses") }
