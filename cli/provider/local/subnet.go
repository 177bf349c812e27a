package local

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"coven/templates/metallb"
)

const subnetBits = 24

// subnetPools are in order of preference, and clear of the ranges that
// Kubernetes guides and home routers favour.
var subnetPools = []netip.Prefix{
	netip.MustParsePrefix("10.176.0.0/12"),
	netip.MustParsePrefix("172.24.0.0/13"),
	netip.MustParsePrefix("192.168.128.0/17"),
}

// chooseSubnet finds a subnet that overlaps nothing taken. A random start makes
// it unlikely to be that of a model which has no bridge since the host rebooted.
func chooseSubnet(start int, taken []netip.Prefix) (netip.Prefix, error) {
	for _, pool := range subnetPools {
		count := 1 << (subnetBits - pool.Bits())
		for i := range count {
			n, addr := (start+i)%count, pool.Addr().As4()
			addr[1] += byte(n >> 8)
			addr[2] += byte(n)
			if subnet := netip.PrefixFrom(netip.AddrFrom4(addr), subnetBits); !slices.ContainsFunc(taken, subnet.Overlaps) {
				return subnet, nil
			}
		}
	}
	return netip.Prefix{}, fmt.Errorf("the host's routes and the cluster's ranges cover all of %v; narrow them or disconnect the VPN", subnetPools)
}

// nextAddress goes round the subnet, so that a removed machine's address, which
// peers may remember, is reused as late as possible.
func nextAddress(m model, machines []machine, reserved metallb.Pool) (netip.Addr, error) {
	addr := m.Last
	for range 1 << (32 - subnetBits) {
		if addr = addr.Next(); !m.Subnet.Contains(addr.Next()) {
			addr = m.gateway().Next()
		}
		setAside := reserved.Contains(addr) || m.Subnet6.IsValid() && reserved.Contains(m.address6(addr))
		if !setAside && !slices.ContainsFunc(machines, func(mc machine) bool { return mc.Address == addr }) {
			return addr, nil
		}
	}
	return netip.Addr{}, errors.New("all 253 addresses of the model's subnet are in use or set aside; remove a unit first")
}
