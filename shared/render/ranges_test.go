package render

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"coven/shared/catalog"
)

func TestKubeProxyKnowsThePodsOfEveryRange(t *testing.T) {
	for _, c := range []struct {
		ranges, bridge, clusterCIDR string
		byBridge                    bool
	}{
		{"10.1.0.0/16,fd00::/48", "pods", "10.1.0.0/16,fd00::/48", false},
		{"10.1.0.0/16,10.2.0.0/16,fd00::/48", "pods", "10.1.0.0/16,fd00::/48", true},
		{"10.1.0.0/16,10.2.0.0/16", "", "10.1.0.0/16", false},
	} {
		v := values
		v.PodRanges, _ = catalog.ParsePodRanges(c.ranges)
		v.PodBridge = c.bridge
		if got := printed(t, v); !strings.Contains(got, "pods: "+c.clusterCIDR+"\n") || strings.Contains(got, "bridgeInterface: pods") != c.byBridge {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestTheDNSServiceHasBothFamilies(t *testing.T) {
	objects, err := parseObjects("test", "{apiVersion: v1, kind: Service, metadata: {name: kube-dns}, spec: {clusterIP: 10.96.0.10}}", defaultNamespace)
	v := values
	v.DNSAddress6 = netip.MustParseAddr("fd00::a")
	if err == nil {
		objects, err = rangePatches(v)[0].apply(objects)
	}
	if err != nil {
		t.Fatal(err)
	}
	const want = "map[clusterIP:10.96.0.10 clusterIPs:[10.96.0.10 fd00::a] ipFamilies:[IPv4 IPv6] ipFamilyPolicy:RequireDualStack]"
	if got := fmt.Sprint(objects[0].Object["spec"]); got != want {
		t.Errorf("got %s", got)
	}
}
