package node

import (
	"net/netip"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/network"
	"coven/shared/relation"
)

func TestKubeletSettings(t *testing.T) {
	control := relation.ControlBag{DNSAddress: netip.MustParseAddr("10.96.0.10"), DNSDomain: "k.local"}
	unmarked := []catalog.Taint{{Key: catalog.UnmarkedTaint, Effect: "NoSchedule"}}
	k := kubeletSettings(catalog.Worker, control, Facts{}, "/resolver")
	if !slices.Equal(k.ClusterDNS, []netip.Addr{control.DNSAddress}) || k.ClusterDomain != "k.local" || k.ResolvConf != "/resolver" ||
		!slices.Equal(k.RegisterWithTaints, unmarked) || k.TLSCertFile != servingCert || k.TLSPrivateKeyFile != servingKey {
		t.Errorf("an input is lost: %+v", k)
	}
	if k.FailCgroupV1 != nil || k.EvictionHard != nil || k.ImageGCHighThresholdPercent != 0 || k.CrashLoopBackOff.MaxContainerRestartPeriod != "" {
		t.Errorf("a plain worker departs from upstream's defaults: %+v", k)
	}
	if k := kubeletSettings(catalog.Master, control, Facts{}, ""); k.CrashLoopBackOff.MaxContainerRestartPeriod == "" {
		t.Error("a master's API server may stay down for minutes")
	}
	if k := kubeletSettings(catalog.Worker, control, Facts{CgroupV1: true}, ""); k.FailCgroupV1 == nil || *k.FailCgroupV1 {
		t.Error("the kubelet would refuse cgroup v1")
	}
	if k := kubeletSettings(catalog.Worker, control, Facts{Container: true}, ""); k.ImageGCHighThresholdPercent != 100 || k.EvictionHard["nodefs.available"] != "200Mi" {
		t.Errorf("a container goes by percentages of the host's disk: %+v", k)
	}
}

func TestPodsGetAResolver(t *testing.T) {
	for _, c := range []struct {
		name       string
		found      network.Resolver
		path, text string
	}{
		{"the machine's file suits pods", network.Resolver{Path: "/etc/resolv.conf"}, "/etc/resolv.conf", ""},
		{"some of its servers do", network.Resolver{Text: "nameserver 192.0.2.1\n"}, ownResolver, "nameserver 192.0.2.1\n"},
		{"none does", network.Resolver{}, ownResolver, "nameserver 10.1.2.255\n"},
	} {
		path, files := planResolver(c.found, netip.MustParsePrefix("10.1.2.0/24"))
		var text string
		for _, f := range files {
			text += string(f.Data)
		}
		if path != c.path || text != c.text {
			t.Errorf("%s: got %s with %q", c.name, path, text)
		}
	}
}
