package network

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"coven/shared/spec"
)

// HostNetworks lists the machine's addresses and routes, apart from default
// routes, loopback, IPv6's link-local ones, and those of Coven's pod network.
func HostNetworks(ctx context.Context) ([]spec.Network, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	all, err := listLinks()
	if err != nil {
		return nil, err
	}
	var addresses []netlink.Addr
	for _, f := range kernelFamilies() {
		list, err := listAddresses(nil, f)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, list...)
	}
	_, routes, err := observeRoutes(all)
	if err != nil {
		return nil, err
	}
	var networks []spec.Network
	for _, a := range addresses {
		prefix, name := toPrefix(a.IPNet), all.name(a.LinkIndex)
		if isNetwork(prefix) && name != BridgeName && name != tunnelName {
			networks = append(networks, spec.Network{Prefix: prefix.Masked(), OnLink: true, What: fmt.Sprintf("address %s on %s", prefix, name)})
		}
	}
	for _, r := range routes {
		if !isDefault(r.to) && isNetwork(r.to) && r.link != BridgeName && r.link != tunnelName {
			networks = append(networks, spec.Network{Prefix: r.to, OnLink: r.link != "" && !r.via.IsValid(), What: r.String()})
		}
	}
	return networks, nil
}

// isNetwork is false for the addresses that every machine or every link has.
func isNetwork(p netip.Prefix) bool {
	if p.Addr().Is6() {
		return p.Addr().IsGlobalUnicast()
	}
	return !p.Addr().IsLoopback()
}

// isDefault reports whether a route leads everywhere. VPNs write their default route as two halves, or in IPv6 as
// a few blocks such as 2000::/3 and fc00::/7.
func isDefault(to netip.Prefix) bool { return to.Bits() <= 1 || to.Addr().Is6() && to.Bits() < 8 }

// HasAddress reports whether a link of this machine holds an IPv4 address.
func HasAddress(address netip.Addr) (bool, error) {
	index, err := linkWithAddress(address)
	return index != 0, err
}

// linkWithAddress returns the index of the link that holds an address, or zero.
func linkWithAddress(address netip.Addr) (int, error) {
	addresses, err := listAddresses(nil, ipv4)
	for _, a := range addresses {
		if toAddr(a.IP) == address.Unmap() {
			return a.LinkIndex, nil
		}
	}
	return 0, err
}

func findUplink(address netip.Addr) (link, error) {
	index, err := linkWithAddress(address)
	if err != nil {
		return link{}, err
	}
	if index == 0 {
		return link{}, fmt.Errorf("cannot find the cluster network: no link has the address %s; give the machine that address again", address)
	}
	l, err := netlink.LinkByIndex(index)
	if err != nil {
		return link{}, fmt.Errorf("cannot read the link that has %s: %w", address, err)
	}
	return link{l.Attrs().Name, l.Attrs().MTU}, nil
}
