package network

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"coven/shared/catalog"
)

func crowded(peers int) Config {
	c := testConfig(catalog.VXLAN)
	c.PodRanges, c.Subnet, c.Peers = ranges("10.32.0.0/11"), prefix("10.63.255.0/24"), nil
	for i := range peers {
		high, low := byte(i>>8), byte(i)
		c.Peers = append(c.Peers, newPeer(netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 32 + high, low, 0}), 24), netip.AddrFrom4([4]byte{172, 16, high, low})))
	}
	return c
}

func TestOnePeerAmongAThousandChangesOnlyItsOwnEntries(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*Config)
		want []string
	}{
		"another order": {func(c *Config) { slices.Reverse(c.Peers) }, nil},
		"joins": {func(c *Config) {
			c.Peers = slices.Insert(c.Peers, 0, newPeer(prefix("10.40.0.0/24"), addr("172.15.0.1")))
		}, []string{
			"add 172.15.0.1 to the nftables set nodes",
			"add forwarding entry 02:c0:0a:28:00:00 to 172.15.0.1",
			"add neighbour 10.40.0.0 at 02:c0:0a:28:00:00",
			"add route 10.40.0.0/24 via 10.40.0.0 on coven-vxlan",
			"add route 172.15.0.1/32 via 10.40.0.0 on coven-vxlan in table 1670",
		}},
		"moves": {func(c *Config) { c.Peers[7].Address = addr("172.15.0.1") }, []string{
			"add 172.15.0.1 to the nftables set nodes",
			"remove 172.16.0.7 from the nftables set nodes",
			"remove forwarding entry 02:c0:0a:20:07:00 to 172.16.0.7",
			"add forwarding entry 02:c0:0a:20:07:00 to 172.15.0.1",
			"add route 172.15.0.1/32 via 10.32.7.0 on coven-vxlan in table 1670",
			"remove route 172.16.0.7/32 via 10.32.7.0 on coven-vxlan in table 1670",
		}},
		"leaves": {func(c *Config) { c.Peers = slices.Delete(c.Peers, 7, 8) }, []string{
			"remove 172.16.0.7 from the nftables set nodes",
			"remove forwarding entry 02:c0:0a:20:07:00 to 172.16.0.7",
			"remove neighbour 10.32.7.0 at 02:c0:0a:20:07:00",
			"remove route 10.32.7.0/24 via 10.32.7.0 on coven-vxlan",
			"remove route 172.16.0.7/32 via 10.32.7.0 on coven-vxlan in table 1670",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := crowded(1000)
			have := settled(c)
			test.edit(&c)
			if diff := cmp.Diff(test.want, whats(system.decide(c, have))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// BenchmarkDecide is what each pass of a settled node computes, without reading the kernel's tables.
func BenchmarkDecide(b *testing.B) {
	for _, peers := range []int{1000, 5000} {
		b.Run(fmt.Sprint(peers), func(b *testing.B) {
			c := crowded(peers)
			have := settled(c)
			for b.Loop() {
				if changes := system.decide(c, have); len(changes) > 0 {
					b.Fatal(whats(changes))
				}
			}
		})
	}
}
