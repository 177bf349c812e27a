package node

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestNetworkConfig(t *testing.T) {
	grant := func(unit ledger.Unit, role catalog.Role, n byte) ledger.Grant {
		return ledger.Grant{
			Enrolment: ledger.Enrolment{Unit: unit, Address: netip.AddrFrom4([4]byte{192, 0, 2, n})},
			Role:      role, Subnet: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, n, 0}), 24),
		}
	}
	master, self, unheard := grant("master/0", catalog.Master, 1), grant("worker/0", catalog.Worker, 2), grant("worker/1", catalog.Worker, 3)
	p := &phase.Pass{Self: self, Cluster: spec.Cluster{
		Backend: catalog.VXLAN, PodRanges: catalog.Ranges{netip.MustParsePrefix("10.1.0.0/16")}, ServiceRanges: catalog.Ranges{netip.MustParsePrefix("10.96.0.0/24")},
	}}
	p.View.Grants = []ledger.Grant{grant("e2e/0", catalog.E2E, 4), master, self, unheard}
	p.View.Records = map[ledger.Unit]relation.Record{}
	for _, g := range []ledger.Grant{master, self} {
		p.View.Records[g.Unit] = relation.Record{CNI: &relation.CNIBag{Subnet: g.Subnet, Address: g.Address}}
	}
	want := network.Config{
		Backend: catalog.VXLAN, PodRanges: p.Cluster.PodRanges, ServiceRanges: p.Cluster.ServiceRanges, Subnet: self.Subnet, Address: self.Address, MTU: 1450,
		Peers: []network.Peer{{Subnet: master.Subnet, Address: master.Address}},
		// A node whose record is missing keeps the route that it has.
		Keep: []netip.Prefix{unheard.Subnet},
	}
	if got := networkConfig(p, 1450); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestRoutesDoNotWaitForTheNodesTurn(t *testing.T) {
	with := func(options spec.Options) spec.Spec {
		return spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: options}}}.WithDefaults()
	}
	grant := func(unit ledger.Unit, n int) ledger.Grant {
		return ledger.Grant{
			Enrolment: ledger.Enrolment{Unit: unit}, Role: catalog.Worker,
			Subnet: netip.MustParsePrefix(fmt.Sprintf("10.1.%d.0/24", n)), Subnet6: netip.MustParsePrefix(fmt.Sprintf("fd01:0:0:%d::/64", n)),
		}
	}
	self, heard, unheard := grant("worker/0", 1), grant("worker/1", 2), grant("worker/2", 3)
	bag := &relation.CNIBag{Subnet: heard.Subnet, Address6: netip.MustParseAddr("fd77::2")}
	p := &phase.Pass{Self: self}
	p.Follow(with(nil), ledger.Setup{})
	p.View.Spec = with(spec.Options{catalog.OptPodCIDR: "10.1.0.0/16,fd01::/48", catalog.OptServiceCIDR: "10.96.0.0/24,10.97.0.0/24,fd98::/112"})
	p.View.Grants, p.View.Records = []ledger.Grant{self, heard, unheard}, map[ledger.Unit]relation.Record{heard.Unit: {CNI: bag}}

	got, newest := networkConfig(p, 1450), p.View.Spec.Cluster()
	if !slices.Equal(got.PodRanges, newest.PodRanges) || !slices.Equal(got.ServiceRanges, newest.ServiceRanges) || got.Subnet6 != self.Subnet6 {
		t.Errorf("the node's own network is %+v", got)
	}
	if want := []network.Peer{{Subnet: heard.Subnet, Subnet6: heard.Subnet6, Address6: bag.Address6}}; !slices.Equal(got.Peers, want) || !slices.Equal(got.Keep, unheard.Subnets()) {
		t.Errorf("the peers are %v, and it keeps %v", got.Peers, got.Keep)
	}
}
