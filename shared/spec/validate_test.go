package spec

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"coven/shared/catalog"
)

func TestCheck(t *testing.T) {
	add := func(name string, role catalog.Role) func(*Spec) {
		return func(s *Spec) { s.Applications[name] = Application{Role: role} }
	}
	set := func(app, option, value string) func(*Spec) {
		return func(s *Spec) { s.Applications[app].Options[option] = value }
	}
	relate := func(endpoint, provider, requirer string) func(*Spec) {
		return func(s *Spec) {
			s.Relations = []Relation{{Endpoint: endpoint, Provider: provider, Requirer: requirer}}
		}
	}
	long := strings.Repeat("a", maxAppName+1)
	for name, c := range map[string]struct {
		change            func(*Spec)
		app, option, text string
	}{
		"version":        {func(s *Spec) { s.APIVersion = "coven/v2" }, "", "", "use a newer Coven"},
		"no master":      {func(s *Spec) { delete(s.Applications, "master"); s.Relations = nil }, "", "", "coven-master"},
		"two masters":    {add("other", catalog.Master), "other", "", "master already runs"},
		"numbered name":  {add("pool-2", catalog.Worker), "pool-2", "", "name is not valid"},
		"capital":        {add("Pool", catalog.Worker), "Pool", "", "name is not valid"},
		"long name":      {add(long, catalog.Worker), long, "", "name is not valid"},
		"role":           {add("db", "etcd"), "db", "", `no role "etcd"`},
		"unknown option": {set("worker", "colour", "red"), "worker", "colour", "no such option"},
		"bad value":      {set("master", catalog.OptPodCIDR, "x"), "master", catalog.OptPodCIDR, "not an IPv4 range"},
		"overlap":        {set("master", catalog.OptPodCIDR, "10.0.0.0/8"), "master", catalog.OptServiceCIDR, "overlaps"},
		"reversed":       {relate(catalog.KubeControl, "worker", "master"), "", "", "does not join"},
		"absent app":     {relate(catalog.KubeControl, "master", "absent"), "", "", "does not join"},
		"peers":          {relate(catalog.CNI, "master", "worker"), "", "", "does not join"},
		"image":          {func(s *Spec) { s.Images = []Image{{SHA256: "../x"}} }, "", "", "SHA-256"},
	} {
		s := sample().Complete()
		c.change(&s)
		faults := s.Check()
		if len(faults) != 1 || faults[0].App != c.app || faults[0].Option != c.option || !strings.Contains(faults[0].Error(), c.text) {
			t.Errorf("%s: got %v", name, faults)
		}
	}
}

func TestCheckFindsOverlapWheneverBothRangesParse(t *testing.T) {
	for pods, want := range map[string]bool{"10.0.0.0/8": true, "10.0.0.1/8": false, "10.0.0.0/7": false} {
		s := sample().Complete()
		s.Applications["master"].Options[catalog.OptPodCIDR] = pods
		s.Applications["worker"].Options[catalog.OptLabels] = "b"
		if faults := s.Check(); len(faults) != 2 || strings.Contains(s.Validate().Error(), "overlaps") != want {
			t.Errorf("%s: got %v", pods, faults)
		}
	}
}

func TestValidate(t *testing.T) {
	s := sample().Complete()
	s.Applications[strings.Repeat("a", maxAppName)] = Application{Role: catalog.Worker}
	s.Images = []Image{{SHA256: strings.Repeat("0f", 32)}}
	if err := s.Validate(); err != nil {
		t.Fatal(err)
	}
	s.Applications["master"].Options[catalog.OptDNSDomain] = "A"
	s.Applications["worker"].Options[catalog.OptLabels] = "b"
	err := s.Validate()
	first, ok := errors.AsType[*FieldError](err)
	if !ok || first.Option != catalog.OptDNSDomain || !strings.Contains(err.Error(), "\noption labels of worker: ") {
		t.Errorf("got %v", err)
	}
}

func TestCheckRanges(t *testing.T) {
	cluster := sample().Cluster()
	for _, c := range []struct {
		prefix        string
		onLink        bool
		pod, services bool
	}{
		{prefix: "0.0.0.0/0"},
		{prefix: "10.0.0.0/8"},
		{prefix: "10.2.0.0/16", onLink: true},
		{prefix: "fd00::/8", onLink: true},
		{prefix: "10.0.0.0/8", onLink: true, pod: true, services: true},
		{prefix: "10.1.0.0/16", pod: true},
		{prefix: "10.1.16.0/20", pod: true},
		{prefix: "10.152.183.7/32", onLink: true, services: true},
	} {
		text := ""
		if err := cluster.CheckRanges([]Network{{Prefix: netip.MustParsePrefix(c.prefix), OnLink: c.onLink, What: "route on eth1"}}); err != nil {
			text = err.Error()
		}
		if strings.Contains(text, "set pod-cidr") != c.pod || strings.Contains(text, "set service-cidr") != c.services ||
			text != "" && !strings.Contains(text, "route on eth1") {
			t.Errorf("%+v: got %q", c, text)
		}
	}
}
