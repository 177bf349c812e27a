package network

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"coven/shared/catalog"
)

// desired is the routes, entries and rules that should connect this node to the others.
type desired struct {
	routes  []route
	entries []entry
	rules   []rule
	// nodes are the addresses that pods reach without being masqueraded. The IPv4 ones may also send into the tunnel.
	nodes []netip.Addr
	// refusals has a failing change for each thing that the node cannot have.
	refusals []Change
}

// desiredState returns what the node should have.
func desiredState(c Config, have state) (want desired) {
	peers := want.addIPv4(c, have)
	if c.dualStack() {
		want.addIPv6(c, peers, have)
	}
	heard := map[netip.Prefix]bool{c.Subnet: true, c.Subnet6: true}
	for _, peer := range c.Peers {
		heard[peer.Subnet], heard[peer.Subnet6] = true, true
	}
	for _, subnet := range c.Keep {
		if !heard[subnet] && (isSubnet(subnet, ipv4) || c.dualStack() && isSubnet(subnet, ipv6)) {
			heard[subnet] = true
			want.keep(subnet, have)
		}
	}
	slices.SortFunc(want.nodes, netip.Addr.Compare)
	want.nodes = slices.Compact(want.nodes)
	return want
}

func (d *desired) refuse(r route, cause error) {
	d.refusals = append(d.refusals, syscallChange("add "+r.String(), func() error { return cause }))
}

func (d *desired) add(r route, have state) {
	if r.to.Addr().Is6() {
		r.metric = ipv6Metric
	}
	if i := slices.IndexFunc(have.foreign, r.displaces); i >= 0 {
		d.refuse(r, fmt.Errorf("the machine has its own %s; delete that route", have.foreign[i]))
		return
	}
	d.routes = append(d.routes, r)
}

// addOwn adds what one family needs whatever the peers are.
func (d *desired) addOwn(backend catalog.Backend, services catalog.Ranges, subnet netip.Prefix, source netip.Addr, have state) {
	link := have.uplink.name
	if backend == catalog.VXLAN {
		link = tunnelName
		d.rules = append(d.rules, podRule(subnet))
	}
	// Without this route, a machine with no default route refuses to call a Service
	// before kube-proxy's rules see the packet.
	for _, r := range services {
		d.add(route{protocol: protocol, table: mainTable, to: r, link: link, source: source}, have)
	}
}

// addIPv4 returns the peers that it could route to.
func (d *desired) addIPv4(c Config, have state) (routed []Peer) {
	d.addOwn(c.Backend, c.ServiceRanges.IPv4(), c.Subnet, c.Address, have)
	subnets := map[netip.Prefix]bool{c.Subnet: true}
	addresses := map[netip.Addr]bool{c.Address: true}
	for _, peer := range slices.SortedFunc(slices.Values(c.Peers), comparePeers) {
		if subnets[peer.Subnet] {
			continue
		}
		subnets[peer.Subnet] = true
		direct := route{protocol: protocol, table: mainTable, to: peer.Subnet, via: peer.Address, link: have.uplink.name, source: c.Address}
		switch {
		case !isSubnet(peer.Subnet, ipv4) || !covers(c.PodRanges, peer.Subnet):
			d.refuse(direct, errOutsidePodRanges(c))
			continue
		case !peer.Address.Is4() || peer.Address == c.Address:
			d.refuse(direct, fmt.Errorf("%s is not the IPv4 address of another node", peer.Address))
			continue
		case c.Backend == catalog.HostGateway && !have.onLink(peer.Address):
			d.refuse(direct, errOffLink(peer.Address, have.uplink))
			continue
		}
		routed = append(routed, peer)
		// A machine that is replaced can leave its address to a node with another subnet.
		first := !addresses[peer.Address]
		addresses[peer.Address] = true
		d.nodes = append(d.nodes, peer.Address)
		if c.Backend == catalog.HostGateway {
			d.add(direct, have)
			continue
		}
		end := tunnelAddress(peer.Subnet)
		d.entries = append(d.entries,
			entry{kind: forwarding, mac: tunnelMAC(peer.Subnet), address: peer.Address, permanent: true},
			entry{kind: neighbour, mac: tunnelMAC(peer.Subnet), address: end, permanent: true})
		d.add(route{protocol: protocol, table: mainTable, to: peer.Subnet, via: end, link: tunnelName}, have)
		if first {
			d.add(route{protocol: protocol, table: nodeTable, to: single(peer.Address), via: end, link: tunnelName}, have)
		}
	}
	return routed
}

// addIPv6 adds the second family for the peers that IPv4 reaches.
func (d *desired) addIPv6(c Config, peers []Peer, have state) {
	// The kernel refuses a route whose source address the machine cannot use.
	var source netip.Addr
	if have.ipv6.hasAddress {
		source = c.Address6
	}
	d.addOwn(c.Backend, c.ServiceRanges.IPv6(), c.Subnet6, source, have)
	addresses := map[netip.Addr]bool{c.Address6: true}
	if c.Backend == catalog.VXLAN {
		// The tunnel would bring the traffic for a disputed address to one claimant. The link finds its real holder.
		maps.Copy(addresses, disputed6(peers))
	}
	for _, peer := range peers {
		direct := route{protocol: protocol, table: mainTable, to: peer.Subnet6, via: peer.Address6, link: have.uplink.name, source: source}
		// No grant backs a node's IPv6 address. Only one on this link counts, so that a node cannot draw pods' traffic
		// for the outside to itself.
		trusted := peer.Address6.Is6() && peer.Address6.IsGlobalUnicast() && have.onLink(peer.Address6)
		switch {
		case !peer.Subnet6.IsValid():
			continue
		case !isSubnet(peer.Subnet6, ipv6) || !covers(c.PodRanges, peer.Subnet6):
			d.refuse(direct, errOutsidePodRanges(c))
			continue
		case c.Backend == catalog.VXLAN:
			hop := tunnelHop6(peer.Subnet)
			d.entries = append(d.entries, entry{kind: neighbour6, mac: tunnelMAC(peer.Subnet), address: hop, permanent: true})
			d.add(route{protocol: protocol, table: mainTable, to: peer.Subnet6, via: hop, link: tunnelName}, have)
			if trusted && !addresses[peer.Address6] {
				d.add(route{protocol: protocol, table: nodeTable, to: single(peer.Address6), via: hop, link: tunnelName}, have)
			}
		case !peer.Address6.IsValid() || !source.IsValid():
			// The node that lacks its address reports that itself.
			d.keep(peer.Subnet6, have)
		case peer.Address6 == c.Address6:
			d.refuse(direct, fmt.Errorf("%s is not the IPv6 address of another node", peer.Address6))
		case !trusted:
			d.refuse(direct, errOffLink(peer.Address6, have.uplink))
		default:
			d.add(direct, have)
		}
		if trusted && !addresses[peer.Address6] {
			addresses[peer.Address6] = true
			d.nodes = append(d.nodes, peer.Address6)
		}
	}
}

// disputed6 returns the IPv6 addresses that more than one machine claims. Peers with one IPv4 address are one machine.
func disputed6(peers []Peer) map[netip.Addr]bool {
	claimant, disputed := map[netip.Addr]netip.Addr{}, map[netip.Addr]bool{}
	for _, peer := range peers {
		if other, claimed := claimant[peer.Address6]; claimed && other != peer.Address {
			disputed[peer.Address6] = true
		}
		claimant[peer.Address6] = peer.Address
	}
	return disputed
}

func errOutsidePodRanges(c Config) error {
	return fmt.Errorf("the subnet is not part of the pod range %s", c.PodRanges)
}

func errOffLink(node netip.Addr, uplink link) error {
	return fmt.Errorf("node %s is not on the link of %s, and %s needs all nodes on one link; move it there or use %s %s",
		node, uplink.name, catalog.HostGateway, catalog.OptCNIBackend, catalog.VXLAN)
}

// keep adds the existing routes and entries for a subnet to what is desired, so that they stay.
// What leads through the tunnel goes by the node's IPv4 subnet, in both families.
func (d *desired) keep(subnet netip.Prefix, have state) {
	var hops []netip.Addr
	if subnet.Addr().Is4() {
		hops = []netip.Addr{tunnelAddress(subnet), tunnelHop6(subnet)}
	}
	for _, r := range have.routes {
		if r.to != subnet && !slices.Contains(hops, r.via) || slices.ContainsFunc(d.routes, r.displaces) {
			continue
		}
		d.routes = append(d.routes, r)
		switch {
		case r.link != tunnelName && r.via.IsValid():
			d.nodes = append(d.nodes, r.via)
		case r.table == nodeTable:
			d.nodes = append(d.nodes, r.to.Addr())
		}
	}
	for _, e := range have.entries {
		if hops == nil || e.mac != tunnelMAC(subnet) {
			continue
		}
		d.entries = append(d.entries, e)
		if e.kind == forwarding {
			d.nodes = append(d.nodes, e.address)
		}
	}
}

func comparePeers(a, b Peer) int { return a.Subnet.Compare(b.Subnet) }
