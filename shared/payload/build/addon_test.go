package build

import (
	"testing"

	"coven/shared/payload"
)

func TestWithPlaceholders(t *testing.T) {
	a := corednsAddon(payload.Manifest{CoreDNS: "v1"})
	printed := "localhost/coven/coredns:v1 " + sentinelDNSDomain + " "

	got, err := a.withPlaceholders(printed + sentinelDNSAddress)
	must(t, err)
	if want := "__COREDNS_IMAGE__ __DNS_DOMAIN__ __DNS_ADDRESS__"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	_, err = a.withPlaceholders(printed)
	wantError(t, err, "lacks "+sentinelDNSAddress)
	_, err = a.withPlaceholders(printed + sentinelDNSAddress + " " + sentinelServiceRange)
	wantError(t, err, "no placeholder")
}
