package model

import (
	"net/netip"
	"testing"

	"coven/shared/pki"
	"coven/shared/relation"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[switched](t, "current-model")
	formats.File[state](t, "model")
	formats.File[relation.Batch](t, "batch")
	formats.File[pki.Credential](t, "admin-credential")
	formats.File[netip.AddrPort](t, "balancer-address")
	formats.File[journal](t, "restore-journal")
}
