package spec_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/templates/metallb"
)

const vip, pool = catalog.OptAPIVIP, metallb.OptAddresses

func withMaster(options spec.Options) spec.Spec {
	return spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: options}}}.WithDefaults()
}

func TestVirtualAddressesAreChecked(t *testing.T) {
	const peers = "[{address: 192.0.2.1, asn: 1, local-asn: 2}]"
	for want, options := range map[string]spec.Options{
		"<nil>":                             {vip: " 192.0.2.7\n", pool: "192.0.2.8/30", metallb.OptPeers: peers},
		"write 192.0.2.7":                   {vip: "192.0.2.7/24"},
		"put a name or a port in api-endpo": {vip: "192.0.2.7:6443"},
		"reserved address":                  {vip: "127.0.0.1"},
		"10.1.2.3 is in pod-cidr":           {vip: "10.1.2.3"},
		"a Service could get it":            {vip: "192.0.2.9", pool: "192.0.2.8/30"},
		"overlaps service-cidr":             {pool: "10.152.182.250-10.152.183.0"},
		"Services have none":                {pool: "fd00::/120"},
		"no address to announce":            {metallb.OptPeers: peers},
		"announces only IPv4":               {pool: "fd00::/120", metallb.OptPeers: peers},
	} {
		if err := withMaster(options).Validate(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v: got %v, want %q", options, err, want)
		}
	}
}

func TestKubeconfigsPreferTheOperatorsOwnEndpoint(t *testing.T) {
	for want, options := range map[string]spec.Options{
		"192.0.2.7:6443":      {vip: "192.0.2.7"},
		"k8s.example.com:443": {vip: "192.0.2.7", catalog.OptAPIEndpoint: "k8s.example.com:443"},
	} {
		if got := withMaster(options).Cluster().SharedEndpoint().String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestVirtualAddressesMoveToAnotherSubnet(t *testing.T) {
	old := withMaster(spec.Options{vip: "10.176.1.250", pool: "10.176.1.200-10.176.1.239,198.51.100.8/30,fd00:1::c8-fd00:1::ef"})
	subnets := []netip.Prefix{netip.MustParsePrefix("10.180.9.0/24"), netip.MustParsePrefix("fd00:2::/64")}
	moved, changed := old.MovedTo(subnets, netip.MustParseAddr("10.176.1.2"))
	const want = "10.180.9.200-10.180.9.239,198.51.100.8-198.51.100.11,fd00:2::c8-fd00:2::ef,10.180.9.250-10.180.9.250"
	if got := moved.VirtualAddresses().All().String(); got != want || len(changed) != 2 || old.Master().Options[vip] != "10.176.1.250" {
		t.Errorf("got %s, with changes to %v", got, changed)
	}
	for name, to := range map[string][]netip.Prefix{"the same subnet": subnets, "a network that is not the provider's": nil} {
		if _, changed := old.MovedTo(to, netip.MustParseAddr("10.180.9.2")); changed != nil {
			t.Errorf("%s changes %v", name, changed)
		}
	}
}
