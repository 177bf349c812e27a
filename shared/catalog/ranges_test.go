package catalog

import (
	"strings"
	"testing"
)

func TestParsePodRanges(t *testing.T) {
	checkParser(t, ParsePodRanges, []parseCase{
		{in: "10.0.0.0/8", want: "10.0.0.0/8"},
		{in: "192.168.4.0/24", want: "192.168.4.0/24"},
		{in: "", fault: "not an IPv4 range"},
		{in: "10.1.0.0", fault: "not an IPv4 range"},
		{in: "fd00::/16", fault: "not an IPv4 range"},
		{in: "::ffff:10.1.0.0/112", fault: "not an IPv4 range"},
		{in: "10.1.2.3/16", fault: "write 10.1.0.0/16"},
		{in: "10.0.0.0/7", fault: "from /8 to /24"},
		{in: "10.0.0.0/25", fault: "from /8 to /24"},
		{in: "0.0.0.0/8", fault: "reserved"},
		{in: "127.0.0.0/16", fault: "reserved"},
		{in: "169.254.0.0/16", fault: "reserved"},
		{in: "224.0.0.0/16", fault: "reserved"},
		{in: "240.0.0.0/16", fault: "reserved"},
		{in: "255.255.255.0/24", fault: "reserved"},
		{in: "0.1.0.0/16", fault: "reserved"},
		{in: "169.0.0.0/8", fault: "reserved"},
		{in: "100.64.0.0/10", want: "100.64.0.0/10"},
		{in: "223.255.0.0/16", want: "223.255.0.0/16"},
		{in: " 10.1.0.0/16 , FD00:C00B:1:0::/112,\n", want: "10.1.0.0/16,fd00:c00b:1::/112"},
		{in: "10.1.0.0/16 2001:db8::/48 10.2.0.0/16", want: "10.1.0.0/16,2001:db8::/48,10.2.0.0/16"},
		{in: ",", fault: "not an IPv4 range"},
		{in: "fd00::/48", fault: "no IPv6-only cluster"},
		{in: "fd00::/48,10.1.0.0/16", fault: "write 10.1.0.0/16,fd00::/48"},
		{in: "10.1.0.0/16,fd00::", fault: "not an IPv6 range"},
		{in: "10.1.0.0/16,::ffff:a01:0/112", fault: "reserved"},
		{in: "10.1.0.0/16,fd00::1/64", fault: "write fd00::/64"},
		{in: "10.1.0.0/16,fd00::/121", fault: "from /16 to /120"},
		{in: "10.1.0.0/16,fe80::/64", fault: "reserved"},
		{in: "10.1.0.0/16,ff02::/64", fault: "reserved"},
		{in: "10.1.0.0/16,10.1.4.0/24", fault: "10.1.4.0/24 overlaps 10.1.0.0/16"},
		{in: strings.Repeat("10.1.0.0/16,", 33), fault: "at most 32"},
	})
}

func TestParseServiceRanges(t *testing.T) {
	checkParser(t, ParseServiceRanges, []parseCase{
		{in: "10.96.0.0/12", want: "10.96.0.0/12"},
		{in: "10.96.0.16/28", want: "10.96.0.16/28"},
		{in: "10.96.0.0/11", fault: "from /12 to /28"},
		{in: "10.96.0.0/29", fault: "from /12 to /28"},
		{in: "10.96.0.0/16,fd00::/108", want: "10.96.0.0/16,fd00::/108"},
		{in: "10.96.0.0/16,fd00::/64", fault: "from /108 to /124"},
	})
}

func TestParseNodeMaskSize(t *testing.T) {
	checkParser(t, parseNodeMaskSize, []parseCase{
		{in: "23", want: "23"},
		{in: " /26 ", want: "26"},
		{in: "", fault: "from 16 to 28"},
		{in: "15", fault: "from 16 to 28"},
		{in: "512", fault: "from 16 to 28"},
	})
}

func TestPrimaryIsTheFirstRangeOfEachFamily(t *testing.T) {
	r, err := ParsePodRanges("10.1.0.0/16,10.2.0.0/16,fd00::/48,fd01::/48")
	if got := r.Primary().String(); err != nil || got != "10.1.0.0/16,fd00::/48" {
		t.Errorf("got %s, %v", got, err)
	}
}
