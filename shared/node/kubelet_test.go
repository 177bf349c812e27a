package node

import (
	"net/netip"
	"slices"
	"testing"

	"coven/shared/catalog"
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
