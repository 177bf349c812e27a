package spec

import (
	"strings"
	"testing"

	"coven/shared/catalog"
)

func TestAnApplicationKeepsItsRuntime(t *testing.T) {
	on := func(sockets map[string]string) Spec {
		s := Spec{Applications: map[string]Application{"master": {Role: catalog.Master}}}
		for app, socket := range sockets {
			s.Applications[app] = Application{Role: catalog.Worker, Options: Options{catalog.OptCRISocket: socket}}
		}
		return s
	}
	old := on(map[string]string{"own": "", "crio": "unix:///run/crio.sock"})
	if got := old.CRISocket("crio") + "," + old.CRISocket("own"); got != "/run/crio.sock," {
		t.Errorf("the sockets are %s", got)
	}
	if err := on(map[string]string{"own": "", "new": "/run/a.sock"}).CheckChange(old); err != nil {
		t.Errorf("adding one application and removing another gives %v", err)
	}
	err := on(map[string]string{"own": "/run/a.sock", "crio": ""}).CheckChange(old)
	if err == nil || strings.Count(err.Error(), "cannot change once the application is deployed") != 2 {
		t.Errorf("got %v", err)
	}
}

func TestBadIntegrationsAreRefused(t *testing.T) {
	for want, options := range map[string]Options{
		"not a socket's path":            {catalog.OptCRISocket: "run/crio.sock"},
		"at most 107":                    {catalog.OptCRISocket: "/" + strings.Repeat("a", 107)},
		"give external":                  {catalog.OptCloudProvider: "gce"},
		"give nftables or iptables":      {catalog.OptProxyMode: "ipvs"},
		"its mode would undo":            {catalog.OptProxyMode: "iptables", catalog.OptProxyConfig: "{mode: nftables}"},
		"does not configure the runtime": {catalog.OptCRISocket: "/run/crio.sock", catalog.OptExtraRuntimes: "{crun: {binary: /usr/bin/crun}}"},
		"line 1: it is not a Kubern":     {catalog.OptExtraManifests: "cloud.yaml"},
	} {
		faults := Application{Role: catalog.Master, Options: options}.Check("master")
		if len(faults) != 1 || !strings.Contains(faults[0].Error(), want) {
			t.Errorf("%v gives %v, want %q", options, faults, want)
		}
	}
}
