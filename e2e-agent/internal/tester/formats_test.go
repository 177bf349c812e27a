package tester

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) { formats.File[lastRun](t, "e2e-last-run") }
