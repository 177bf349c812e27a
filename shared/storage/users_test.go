package storage

import (
	"net/netip"
	"strings"
	"testing"
)

func TestOnlyTheClustersOwnUsersParse(t *testing.T) {
	for name, want := range map[string]User{
		"coven-one": {"one", false, 0}, "coven-one-node": {"one", true, 0}, "coven-one.3": {"one", false, 3}, "coven-one-node.12": {"one", true, 12},
	} {
		if got, own := ParseUser("one", name); !own || got != want {
			t.Errorf("%s is %+v, %t", name, got, own)
		}
	}
	for _, name := range []string{"admin", "", ".1", "-node", "coven-two", "coven-one2", "coven-one-nodes", "coven-one-master", "coven-one.0", "coven-one.01", "coven-one.-1", "coven-one.1.1"} {
		if _, own := ParseUser("one", name); own {
			t.Errorf("%q counts as the cluster's, and would be deleted", name)
		}
	}
}

func TestNodesOnlyReadFromTheMonitors(t *testing.T) {
	if got := NodeCapabilities("p", "fs"); got[0] != "mon" || got[1] != "allow r fsname=fs" || len(got) != 6 {
		t.Errorf("got %q", got)
	}
}

func TestEveryGrantOfAnOldUserNamesAnAddress(t *testing.T) {
	holders := []Holder{
		{[]netip.Addr{netip.MustParseAddr("::ffff:192.0.2.1")}, []string{"older", "old"}},
		{[]netip.Addr{netip.MustParseAddr("192.0.2.2")}, []string{"older"}},
		{[]netip.Addr{netip.MustParseAddr("fe80::3%eth0")}, []string{AnyUser}},
	}
	capabilities := NodeCapabilities("p", "fs", AddressesNeeding(holders, "old")...)
	for i := 1; i < len(capabilities); i += 2 {
		text := capabilities[i]
		if four, six := strings.Count(text, " network 192.0.2.1/32"), strings.Count(text, " network fe80::3/128"); four != six || four+six != strings.Count(text, ",")+1 {
			t.Errorf("%s has %q", capabilities[i-1], text)
		}
	}
}
