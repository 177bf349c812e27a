package node

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestTheIPv6AddressChangesOnlyWhenItHasLongBeenGone(t *testing.T) {
	first, better := netip.MustParseAddr("2001:db8::9"), netip.MustParseAddr("fd77::1")
	list := func(addresses ...netip.Addr) []netip.Addr { return addresses }
	var chooser ipv6Address
	var address netip.Addr
	now := time.Now()
	for _, step := range []struct {
		name         string
		after        time.Duration
		held, stable []netip.Addr
		want         netip.Addr
		state        relation.State
	}{
		{"none", 0, nil, nil, netip.Addr{}, relation.Blocked},
		{"tentative", time.Second, list(first), nil, netip.Addr{}, relation.Blocked},
		{"usable", time.Second, list(first), list(first), first, relation.Active},
		{"a better one appears", time.Hour, list(better, first), list(better, first), first, relation.Active},
		{"deprecated", time.Hour, list(better, first), list(better), first, relation.Active},
		{"gone", time.Hour, list(better), list(better), first, relation.Waiting},
		{"back", time.Minute, list(better, first), list(better, first), first, relation.Active},
		{"gone again", time.Hour, nil, nil, first, relation.Waiting},
		{"gone for long", time.Hour, nil, nil, first, relation.Blocked},
		{"another appears", time.Second, list(better), list(better), better, relation.Active},
	} {
		now = now.Add(step.after)
		var err error
		address, err = chooser.choose(address, network.Addresses6{Link: "eth0", Held: step.held, Stable: step.stable}, now)
		if address != step.want || phase.StateOf(err) != step.state {
			t.Errorf("%s: got %s and %v; want %s and %s", step.name, address, err, step.want, step.state)
		}
	}
}

func TestADualStackKubeletGetsBothAddresses(t *testing.T) {
	self := ledger.Grant{Enrolment: ledger.Enrolment{Address: netip.MustParseAddr("192.0.2.1")}}
	s, _ := KubeletService(self, netip.MustParseAddr("fd77::1"), spec.Kubelet{})
	if !strings.HasSuffix(strings.Join(s.Command, " "), "--node-ip 192.0.2.1,fd77::1") || !slices.Contains(s.Prepare, "--"+flagForwardIPv6) {
		t.Errorf("got %+v", s)
	}
}
