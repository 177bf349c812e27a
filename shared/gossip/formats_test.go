package gossip

import (
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.Document[offer](t, "gossip-offer")
}
