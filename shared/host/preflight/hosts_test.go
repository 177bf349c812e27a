package preflight

import (
	"net/netip"
	"strings"
	"testing"
)

func wantFault(t *testing.T, what string, err error, fault string) {
	t.Helper()
	if (err != nil) != (fault != "") || err != nil && !strings.Contains(err.Error(), fault) {
		t.Errorf("%s: got %v; want %q", what, err, fault)
	}
}

func TestAnOldKernelIsRefused(t *testing.T) {
	for release, fault := range map[string]string{
		"4.18.0-553.el8_10.x86_64": "5.13 or newer", "5.10.0-32-amd64": "5.13 or newer", "5.4.0-200-generic": "5.13 or newer",
		"5.13.0": "", "5.14.0-427.el9.x86_64": "", "6.1.0-37-cloud-amd64": "", "": "cannot read",
	} {
		wantFault(t, release, checkKernelVersion(release), fault)
	}
}

func TestANodesNameMustFitALabel(t *testing.T) {
	wantFault(t, "63", NodeName(strings.Repeat("a", 63)).Run(t.Context()), "")
	wantFault(t, "64", NodeName(strings.Repeat("a", 64)).Run(t.Context()), "may have 63")
}

func TestAPublicAddressNeedsAllowing(t *testing.T) {
	for address, fault := range map[string]string{
		"10.0.0.1": "", "172.31.0.1": "", "192.168.1.1": "", "100.100.0.1": "",
		"203.0.113.7": "allow-public-addresses=true", "172.32.0.1": "not encrypted",
	} {
		wantFault(t, address, PrivateAddress(netip.MustParseAddr(address), false).Run(t.Context()), fault)
		wantFault(t, address, PrivateAddress(netip.MustParseAddr(address), true).Run(t.Context()), "")
	}
}

func TestADiskMustStayAboveTheKubeletsThresholds(t *testing.T) {
	const gib = 1 << 30
	usual := DiskSpace{Least: 2 * gib, Growth: gib, Evict: "15%", EvictInodes: "5%"}
	for _, c := range []struct {
		name  string
		room  DiskSpace
		disk  volume
		fault string
	}{
		{"roomy", usual, volume{size: 100 * gib, free: 17 * gib, inodes: 100, freeInodes: 5}, ""},
		{"large and mostly full", usual, volume{size: 100 * gib, free: 10 * gib}, "evicts pods below 15%; make room for at least 16385"},
		{"small", usual, volume{size: 4 * gib, free: gib}, "make room for at least 2048"},
		{"out of inodes", usual, volume{size: 10 * gib, free: 9 * gib, inodes: 100, freeInodes: 4}, "4 of 100 inodes"},
		{"payload yet to come", DiskSpace{Evict: "10%", Copy: gib}, volume{size: 10 * gib, free: 3 * gib / 2}, "at least 2049"},
		{"a quantity", DiskSpace{Evict: "200Mi"}, volume{size: 100 * gib, free: 100 << 20}, "below 200Mi"},
		{"turned off", DiskSpace{Evict: "100%"}, volume{size: gib}, ""},
	} {
		wantFault(t, c.name, c.room.fits(c.disk), c.fault)
	}
}
