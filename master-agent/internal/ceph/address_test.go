package ceph

import (
	"net/netip"
	"slices"
	"testing"

	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

func TestAReportedAddressIsNotTakenOnTrust(t *testing.T) {
	l := sample.Ledger(t)
	l.Storage = &ledger.Storage{Monitors: []string{"192.0.2.5", "[2001:db8::5]:3300"}}
	worker, neighbour := sample.Grant(t, l, "worker/0"), sample.Grant(t, l, "worker/1").Address.String()
	for name, c := range map[string]struct {
		// own is what worker/0 reports, and other what worker/1 does.
		own, other     string
		evicts, fences bool
	}{
		"its granted address":                  {worker.Address.String(), neighbour, false, true},
		"a storage network":                    {"192.0.2.10", "192.0.2.11", true, true},
		"a monitor's machine on such a one":    {"192.0.2.5", "192.0.2.11", true, true},
		"a network that no other node is on":   {"192.0.2.10", neighbour, false, true},
		"another node's second address":        {"192.0.2.11", "192.0.2.11", false, false},
		"another node's granted address":       {neighbour, "192.0.2.11", false, false},
		"that address, written as IPv6":        {"::ffff:" + neighbour, "192.0.2.11", false, false},
		"one that another node writes as IPv6": {"192.0.2.11", "::ffff:192.0.2.11", false, false},
		"a monitor's address":                  {"192.0.2.5", neighbour, false, false},
		"the address of a monitor with a port": {"2001:db8::5", neighbour, false, false},
		"a monitor's address, with a zone":     {"2001:db8::5%eth0", neighbour, false, false},
	} {
		v := relation.View{Ledger: l, Records: map[ledger.Unit]relation.Record{}}
		report(v, "worker/0", relation.CephBag{Address: netip.MustParseAddr(c.own)})
		report(v, "worker/1", relation.CephBag{Address: netip.MustParseAddr(c.other)})
		want := []netip.Addr{worker.Address}
		if c.evicts {
			want = append(want, netip.MustParseAddr(c.own))
		}
		if got := evictableAt(v, worker.Node); !slices.Equal(got, want) {
			t.Errorf("%s: it evicts at %v", name, got)
		}
		if f, _ := NewFence(v, worker); f.Shared == c.fences {
			t.Errorf("%s: the fence is %+v", name, f)
		}
	}
}

func TestARemovedNodeIsEvictedAtItsFence(t *testing.T) {
	v, f := fenced(t)
	l, err := ledger.Revoke(v.Ledger, f.Unit)
	sample.Check(t, err)
	v.Ledger = l
	if got := evictableAt(v, f.Node); !slices.Equal(got, f.Addresses) || evictableAt(v, "unknown") != nil {
		t.Errorf("it evicts at %v", got)
	}
	if v.Fences[0].Shared = true; evictableAt(v, f.Node) != nil {
		t.Error("it evicts at an address that another node has")
	}
}
