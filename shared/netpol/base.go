package netpol

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"sigs.k8s.io/knftables"
)

const (
	// selfSet pairs each local address with itself. A pod may always reach itself through a Service.
	selfSet = "self"
	// FirstChain is the first chain that a forwarded packet meets.
	FirstChain = "check-egress"
)

// Counter names the counter of the packets that were denied in a direction.
func Counter(d Direction) string { return "denied-" + string(d) }

func deny(d Direction) string { return fmt.Sprintf("counter name %q drop", Counter(d)) }

// baseChains lead packets to the maps. They run after a Service's address has been translated, and before masquerading.
// What the node itself sends, such as a probe, meets none of them.
//
// A local address that is in no map is closed. That covers a new pod until its rules are loaded.
//
// The chain "stray" gets the packets of pods that no map can judge: those from a link-local or foreign address, and
// those to many pods at once. They would be a way round the policies, so they are dropped while a local pod is isolated.
func baseChains(n Node, isolated bool) map[string]chain {
	fromPods := fmt.Sprintf("iifname %q", n.Bridge)
	start := []string{
		"ct state established,related accept",
		// These do for IPv6 what ARP does for IPv4, and do not leave the link.
		"icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, mld-listener-report, mld-listener-done, mld2-listener-report } " +
			"ip6 hoplimit { 1, 255 } ip6 daddr " + linkScope(n) + " accept",
	}
	egress, ingress, toNode := slices.Clone(start), slices.Clone(start), append([]string{fmt.Sprintf("iifname != %q accept", n.Bridge)}, start...)
	for _, subnet := range n.Subnets {
		f := familyOf(subnet.Addr())
		source, destination := fmt.Sprintf("%s saddr", f), fmt.Sprintf("%s daddr", f)
		self := fmt.Sprintf("%s . %s @%s accept", source, destination, f.set(selfSet))
		foreign := fmt.Sprintf("%s != %s", source, subnet)
		forged := fmt.Sprintf("%s %s goto stray", fromPods, foreign)
		transit := fmt.Sprintf("%s %s != %s accept", foreign, destination, subnet)
		judge := func(field string, d Direction) []string {
			return []string{fmt.Sprintf("%s vmap @%s", field, f.set(string(d))), fmt.Sprintf("%s %s %s", field, subnet, deny(d))}
		}
		// Skip the egress check for another node's pod that called a port of this node, such as a NodePort.
		// Its own node has checked it against this node's address.
		translated := foreign + " ct status dnat accept"

		egress = slices.Concat(egress, []string{self, forged, transit, translated}, judge(source, Egress))
		toNode = slices.Concat(toNode, []string{forged}, judge(source, Egress))
		toMany := fmt.Sprintf("%s %s %s goto stray", fromPods, destination, sharedAddresses(subnet))
		ingress = slices.Concat(ingress, []string{self, toMany, transit}, judge(destination, Ingress))
	}
	var stray []string
	if isolated {
		stray = []string{deny(Egress)}
	}
	// Pods have link-local IPv6 addresses even where the node has no such subnet.
	otherFamily := fromPods + " goto stray"
	return map[string]chain{
		FirstChain:      {knftables.ForwardHook, "-2", append(egress, otherFamily)},
		"check-ingress": {knftables.ForwardHook, "-1", ingress},
		"check-to-node": {knftables.InputHook, "-2", append(toNode, otherFamily)},
		"stray":         {rules: stray},
	}
}

// linkScope is the set of the IPv6 addresses that are on the pods' link.
func linkScope(n Node) string {
	scope := []netip.Prefix{netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff02::/16")}
	for _, subnet := range n.Subnets {
		if subnet.Addr().Is6() {
			scope = append(scope, subnet)
		}
	}
	return prefixSet(scope)
}

// sharedAddresses is the set of the addresses that reach a pod although they are not its own.
func sharedAddresses(subnet netip.Prefix) string {
	if subnet.Addr().Is6() {
		return "{ fe80::/10, ff00::/8 }"
	}
	broadcast := subnet.Addr().As4()
	binary.BigEndian.PutUint32(broadcast[:], binary.BigEndian.Uint32(broadcast[:])|^uint32(0)>>subnet.Bits())
	return fmt.Sprintf("{ %s, 224.0.0.0/4, 255.255.255.255 }", netip.AddrFrom4(broadcast))
}
