package ranges

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func parsed(t *testing.T, list string) catalog.Ranges {
	t.Helper()
	r, err := catalog.ParseServiceRanges(list)
	sample.Check(t, err)
	return r
}

func TestOnlyFurtherServiceRangesGetAnObject(t *testing.T) {
	now := spec.Cluster{ServiceRanges: parsed(t, "10.2.0.0/24,10.3.0.0/20")}
	next := spec.Cluster{ServiceRanges: parsed(t, "10.2.0.0/24,10.3.0.0/20,fd00::/112,10.4.0.0/16,fd01::/112")}
	const want = "[{create ServiceCIDR coven-10-4-0-0-16 false} {create ServiceCIDR coven-fd01---112 false}]"
	if got := fmt.Sprint(Plan(now, next)); got != want || len(serviceCIDRs(next)) != 3 {
		t.Errorf("got %s, of %d objects", got, len(serviceCIDRs(next)))
	}
}

func addresses(after string, n int) (list []netip.Addr) {
	for addr := netip.MustParseAddr(after).Next(); len(list) < n; addr = addr.Next() {
		list = append(list, addr)
	}
	return list
}

func TestShortages(t *testing.T) {
	const services = "10.152.183.0/24"
	model := func(pods string) ledger.Ledger {
		return sample.LedgerOf(t, pods, "master/0", "worker/0", "worker/1", "e2e/0")
	}
	roomy, dual := model("10.1.0.0/16"), func(pods string) ledger.Ledger {
		options := spec.Options{catalog.OptPodCIDR: "10.1.0.0/16," + pods, catalog.OptServiceCIDR: services + ",fd01::/124"}
		return sample.Apply(t, model("10.1.0.0/16"), sample.Configure("master", catalog.Master, options))
	}
	for what, c := range map[string]struct {
		ledger     ledger.Ledger
		services   kube.ServiceAddresses
		cause, fix string
	}{
		"room":            {ledger: roomy, services: kube.ServiceAddresses{Used: addresses("10.152.183.0", 203)}},
		"one subnet":      {ledger: model("10.1.0.0/22"), cause: "3 of the 4 node subnets", fix: "pod-cidr=10.1.0.0/22,10.2.0.0/16"},
		"a further range": {ledger: model("10.1.0.0/22,10.2.0.0/16")},
		"IPv6 subnets":    {ledger: dual("fd00::/118"), cause: "3 of the 4 node subnets in pod-cidr fd00::/118", fix: "fd00::/118,fd00::1:0/112"},
		"a fifth": {
			roomy, kube.ServiceAddresses{Ranges: parsed(t, services), Used: addresses("10.152.183.0", 204)},
			"204 of the 254 Service addresses", "service-cidr=10.152.183.0/24,10.152.192.0/18",
		},
		"an administrator's range": {ledger: roomy, services: kube.ServiceAddresses{Ranges: parsed(t, "10.152.182.0/23"), Used: addresses("10.152.183.0", 254)}},
		"IPv6 addresses":           {dual("fd00::/48"), kube.ServiceAddresses{Used: addresses("fd01::", 12)}, "12 of the 15 Service addresses in fd01::/124", "fd01::/124,fd01::1:0/112"},
	} {
		got := shortages(c.ledger, c.services)
		if c.cause == "" && len(got) == 0 {
			continue
		}
		if len(got) != 1 || c.cause == "" || !strings.Contains(got[0].Cause, c.cause) || !strings.HasSuffix(got[0].Fix, c.fix) {
			t.Errorf("%s: got %+v", what, got)
		}
	}
}
