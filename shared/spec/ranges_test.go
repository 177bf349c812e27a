package spec

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"coven/shared/catalog"
)

const pods, services, maskSize = catalog.OptPodCIDR, catalog.OptServiceCIDR, catalog.OptNodeMaskSize

func sampleWith(master, worker Options) Spec {
	s := sample().Complete()
	maps.Copy(s.Applications["master"].Options, master)
	maps.Copy(s.Applications["worker"].Options, worker)
	return s
}

// wantFault wants no error if fault is empty.
func wantFault(t *testing.T, what any, err error, fault string) {
	t.Helper()
	if (err == nil) != (fault == "") || !strings.Contains(fmt.Sprint(err), fault) {
		t.Errorf("%v: got %v, want %q", what, err, fault)
	}
}

func TestRangesMustFitTogether(t *testing.T) {
	for fault, options := range map[string]Options{
		"":                                   {pods: "10.1.0.0/16,fd00::/112", services: "10.2.0.0/24,fd01::/112"},
		"service-cidr of master: it has no":  {pods: "10.1.0.0/16,fd00::/112"},
		"pod-cidr of master: it has no IPv6": {services: "10.2.0.0/24,fd01::/112"},
		"fd00::/112 overlaps pod-cidr":       {pods: "10.1.0.0/16,fd00::/48", services: "10.2.0.0/24,fd00::/112"},
		"overlaps pod-cidr 10.2.0.0/16":      {pods: "10.1.0.0/16,10.2.0.0/16", services: "10.3.0.0/24,10.2.0.0/24"},
		"10.2.0.0/24 is smaller than one":    {pods: "10.1.0.0/16,10.2.0.0/24", maskSize: "23"},
		"makes a /119":                       {pods: "10.1.0.0/16,fd00::/120", services: "10.2.0.0/24,fd01::/112", maskSize: "23"},
	} {
		wantFault(t, options, sampleWith(options, nil).Validate(), fault)
	}
}

func TestSubnetSizes(t *testing.T) {
	for _, c := range []struct {
		pods, maskSize  string
		lastBits, nodes int
	}{
		{"10.1.0.0/16", "24", 24, 256},
		{"10.1.0.0/16,10.2.0.0/20", "22", 22, 68},
		{"10.1.0.0/16,fd00::/32", "24", 64, 256},
		{"10.1.0.0/16,fd00::/48", "24", 64, 256},
		{"10.0.0.0/8,fd00::/64", "24", 80, 65536},
		{"10.0.0.0/8,fd00::/112", "24", 120, 256},
		{"10.0.0.0/8,fd00::/112", "23", 119, 128},
	} {
		cluster := sampleWith(Options{pods: c.pods, maskSize: c.maskSize}, nil).Cluster()
		if bits := cluster.SubnetBits(cluster.PodRanges[len(cluster.PodRanges)-1]); bits != c.lastBits || cluster.MaxNodes() != c.nodes {
			t.Errorf("%+v: got /%d and %d nodes", c, bits, cluster.MaxNodes())
		}
	}
}

func TestAListOfRangesOnlyGrowsAtItsEnd(t *testing.T) {
	old := sampleWith(Options{pods: "10.1.0.0/16,10.2.0.0/16"}, nil)
	for list, fault := range map[string]string{
		"10.1.0.0/16, 10.2.0.0/16":            "",
		"10.1.0.0/16,10.2.0.0/16,10.3.0.0/16": "",
		"10.1.0.0/16":                         "add any further range after that",
		"10.2.0.0/16,10.1.0.0/16":             `set it back to "10.1.0.0/16,10.2.0.0/16"`,
		"10.1.0.0/16,10.2.0.0/15":             "cannot change",
	} {
		wantFault(t, list, sampleWith(Options{pods: list}, nil).CheckChange(old), fault)
	}
}

func TestMaxPodsMustFitTheSubnet(t *testing.T) {
	config := func(n int) Options { return Options{catalog.OptKubeletConfig: fmt.Sprintf("{maxPods: %d}", n)} }
	crowded := sampleWith(nil, config(500))
	for what, c := range map[string]struct {
		now, old Spec
		fault    string
	}{
		"full":             {now: sampleWith(nil, config(253))},
		"one too many":     {now: sampleWith(nil, config(254)), fault: "kubelet-extra-config of worker: maxPods is 254, and a node's /24 subnet has addresses for 253 pods"},
		"a larger subnet":  {now: sampleWith(Options{maskSize: "23"}, config(500))},
		"the default":      {now: sampleWith(Options{maskSize: "26"}, config(61)), fault: "application master: maxPods is 110 by default"},
		"zero is default":  {now: sampleWith(Options{maskSize: "26"}, config(0)), fault: "application worker: maxPods is 110 by default"},
		"a flag":           {now: sampleWith(nil, Options{catalog.OptKubeletArgs: "--max_pods=300"}), fault: "kubelet-extra-args of worker: maxPods is 300"},
		"the flag wins":    {now: sampleWith(nil, Options{catalog.OptKubeletArgs: "max-pods=30", catalog.OptKubeletConfig: "{maxPods: 300}"})},
		"another network":  {now: sampleWith(Options{catalog.OptCNIBackend: "none"}, config(500))},
		"stored, and kept": {now: crowded, old: crowded},
		"stored, lowered":  {now: sampleWith(nil, config(400)), old: crowded},
		"stored, raised":   {now: sampleWith(nil, config(501)), old: crowded, fault: "maxPods is 501"},
	} {
		wantFault(t, what, c.now.CheckMaxPods(c.old), c.fault)
	}
	wantFault(t, "a stored spec", crowded.Validate(), "")
}
