package balancer

import (
	"net/netip"
	"testing"

	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.File[netip.AddrPort](t, "balancer-address")
}
