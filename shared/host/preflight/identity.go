package preflight

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"coven/shared/catalog"
)

// NodeName checks that a host name fits the label kubernetes.io/hostname. Linux allows one character more.
func NodeName(name string) Check {
	return Check{Name: "node-name", Run: func(context.Context) error {
		if len(name) > content.LabelValueMaxLength {
			return fmt.Errorf("the host name has %d characters, and a node's may have %d; run: hostnamectl set-hostname NAME", len(name), content.LabelValueMaxLength)
		}
		return nil
	}}
}

// unrouted are the ranges besides RFC 1918's that providers and VPNs use as private ones.
var unrouted = []netip.Prefix{netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4")}

// PrivateAddress checks that the address that carries the pod network is private, unless public ones are allowed.
func PrivateAddress(address netip.Addr, allowPublic bool) Check {
	return Check{Name: "public-address", Run: func(context.Context) error {
		if allowPublic || !address.IsGlobalUnicast() || address.IsPrivate() || slices.ContainsFunc(unrouted, func(p netip.Prefix) bool { return p.Contains(address) }) {
			return nil
		}
		return fmt.Errorf("%s is a public address, and the pod network is not encrypted; use a private one, with address=IPV4 in a file for --hosts, "+
			"or set the master's option %s=true if you trust the network between the nodes", address, catalog.OptAllowPublicAddresses)
	}}
}
