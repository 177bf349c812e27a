package model

import (
	"testing"

	"coven/shared/relation"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[switched](t, "current-model")
	formats.File[State](t, "model")
	formats.File[relation.Batch](t, "batch")
}
