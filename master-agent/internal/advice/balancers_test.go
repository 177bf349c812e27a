package advice

import (
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/templates/metallb"
)

func TestAWaitingServiceGetsAWarningThatNamesTheOption(t *testing.T) {
	with := func(options spec.Options) spec.Spec {
		return spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: options}}}
	}
	for want, options := range map[string]spec.Options{
		"ns/web an address (1 more like it); set the masters' option load-balancer-addresses": nil,
		"if no address is free, add some to the masters' option load-balancer-addresses":      {metallb.OptAddresses: "192.0.2.8/30"},
	} {
		if got := balancerWarnings([]string{"ns/web", "ns/db"}, with(options)); len(got) != 1 || got[0].IsFault() || !strings.Contains(got[0].Error(), want) {
			t.Errorf("got %v, want a warning with %q", got, want)
		}
	}
	cloud := with(spec.Options{"cloud-provider": "external", metallb.OptAddresses: "192.0.2.8/30"})
	if got := balancerWarnings([]string{"ns/web"}, cloud); got != nil || cloud.Addons().Runs(metallb.Addon) {
		t.Errorf("with a cloud controller, MetalLB runs or there are warnings: %v", got)
	}
}
