package catalog

import (
	"fmt"
	"net/netip"
	"slices"
)

// OptAPIVIP names the option for the API's virtual address.
const OptAPIVIP = "api-vip"

var apiVIP = Option{
	Name: OptAPIVIP,
	Description: "A free IPv4 address on the masters' link, which one healthy master holds at a time. " +
		"It goes into kubeconfigs and the API server's certificate; nodes do not use it.",
	parse: into(parseVIP, func(s *Settings, v netip.Addr) { s.APIVIP = v }),
}

func parseVIP(s string) (netip.Addr, error) {
	if s = trimmed(s); s == "" {
		return netip.Addr{}, nil
	}
	address, err := netip.ParseAddr(s)
	if p, notPrefix := netip.ParsePrefix(s); notPrefix == nil && p.Addr().Is4() {
		return netip.Addr{}, fmt.Errorf("%q has a prefix length; write %s", s, p.Addr())
	}
	switch {
	case err != nil || !address.Is4():
		return netip.Addr{}, fmt.Errorf("%q is not an IPv4 address; write one like 192.168.1.10, and put a name or a port in %s", s, OptAPIEndpoint)
	case slices.ContainsFunc(reservedIPv4, func(p netip.Prefix) bool { return p.Contains(address) }):
		return netip.Addr{}, fmt.Errorf("%s is a reserved address; use a free one on the masters' link", address)
	}
	return address, nil
}
