package losses

import (
	"net/netip"
	"strings"
	"testing"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/templates/metallb"
)

func TestServicesThatLoseTheirAddressesAreNamed(t *testing.T) {
	const pool, web, own = "192.0.2.8/30", "take the address 192.0.2.9 from Service ns/web", "take the address 198.51.100.1 from Service ns/own"
	given := []kube.BalancerAddress{{Service: "ns/web", Address: netip.MustParseAddr("192.0.2.9")}, {Service: "ns/own", Address: netip.MustParseAddr("198.51.100.1")}}
	for name, c := range map[string]struct {
		next spec.Options
		want string
	}{
		"it grows":         {spec.Options{metallb.OptAddresses: "192.0.2.8/29"}, ""},
		"a free one goes":  {spec.Options{metallb.OptAddresses: "192.0.2.9"}, ""},
		"a used one goes":  {spec.Options{metallb.OptAddresses: "192.0.2.10/31"}, web},
		"it is turned off": {nil, web + "; " + own},
		"a cloud takes on": {spec.Options{metallb.OptAddresses: pool, "cloud-provider": "external"}, web + "; " + own},
	} {
		change := Change{Now: ledgerWith(spec.Options{metallb.OptAddresses: pool}, nil), Next: ledgerWith(c.next, nil)}
		if got := strings.Join(change.OfPool(given, nil), "; "); !change.ChangesPool() || got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheLossOfTheAPIsAddressIsNamed(t *testing.T) {
	with, without := ledgerWith(spec.Options{catalog.OptAPIVIP: "192.0.2.7"}, nil), ledgerWith(nil, nil)
	if got := (Change{Now: with, Next: without}).OfOptions(); len(got) != 1 || !strings.Contains(got[0], "192.0.2.7") {
		t.Errorf("clearing it: %v", got)
	}
	if got := (Change{Now: without, Next: with}).OfOptions(); len(got) != 0 {
		t.Errorf("setting it: %v", got)
	}
}
