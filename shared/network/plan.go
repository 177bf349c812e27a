package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"coven/shared/catalog"
)

// Planner plans for one machine. Its zero value is ready, and it is for one goroutine at a time.
type Planner struct{ listed tableCache }

// Plan returns, in order, the changes that make this machine carry the pod network.
//
// A peer that cannot be routed, such as one that is off the link under host-gw,
// is not an error of Plan. It is a last change that fails with the cause, so that
// one bad peer does not cut this node off from the others.
func (p *Planner) Plan(ctx context.Context, c Config) ([]Change, error) {
	return system.plan(ctx, c, &p.listed)
}

func (p paths) plan(ctx context.Context, c Config, listed *tableCache) ([]Change, error) {
	changes, err := planSysctls(c.Backend)
	if err != nil || c.Backend == catalog.NoBackend {
		return changes, err
	}
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("cannot plan the pod network: %w", err)
	}
	have, err := observe(ctx, listed)
	if err != nil {
		return nil, err
	}
	if have.uplink, err = findUplink(c.Address); err != nil {
		return nil, err
	}
	return append(changes, p.decide(c, have)...), nil
}

// decide is pure: nothing happens until a change is run.
func (p paths) decide(c Config, have state) []Change {
	changes, have := decideTunnel(c, have)
	changes = append(changes, p.decideMTU(c.MTU, have)...)
	want, refusals := desiredState(c, have)
	return slices.Concat(
		// The table comes first, since it guards the tunnel.
		decideTable(chains(c, have.uplink.name), want.nodes, have.table),
		changes,
		decideEntries(want.entries, have.entries),
		decideRoutes(want.routes, have.routes),
		decideRules(want.rules, have.rules),
		refusals,
	)
}

// desired is the routes, entries and rules that should connect this node to the others.
type desired struct {
	routes  []route
	entries []entry
	rules   []rule
	// nodes are the addresses that pods reach without being masqueraded, and that may send into the tunnel.
	nodes []netip.Addr
}

// desiredState returns what the node should have, and a failing change for each thing that it cannot have.
func desiredState(c Config, have state) (want desired, refusals []Change) {
	refuse := func(r route, cause error) {
		refusals = append(refusals, syscallChange("add "+r.String(), func() error { return cause }))
	}
	add := func(r route) {
		if i := slices.IndexFunc(have.foreign, r.displaces); i >= 0 {
			refuse(r, fmt.Errorf("the machine has its own %s; delete that route", have.foreign[i]))
			return
		}
		want.routes = append(want.routes, r)
	}

	// Without this route, a machine with no default route refuses to call a Service
	// before kube-proxy's rules see the packet.
	services := route{protocol: protocol, table: mainTable, to: c.ServiceRange, link: have.uplink.name, source: c.Address}
	if c.Backend == catalog.VXLAN {
		services.link = tunnelName
		want.rules = []rule{podRule(c.Subnet)}
	}
	add(services)

	subnets := map[netip.Prefix]bool{c.Subnet: true}
	addresses := map[netip.Addr]bool{c.Address: true}
	for _, peer := range slices.SortedFunc(slices.Values(c.Peers), comparePeers) {
		if subnets[peer.Subnet] {
			continue
		}
		subnets[peer.Subnet] = true
		direct := route{protocol: protocol, table: mainTable, to: peer.Subnet, via: peer.Address, link: have.uplink.name, source: c.Address}
		switch {
		case !isSubnet(peer.Subnet) || !covers(c.PodRange, peer.Subnet):
			refuse(direct, fmt.Errorf("the subnet is not part of the pod range %s", c.PodRange))
			continue
		case !peer.Address.Is4() || peer.Address == c.Address:
			refuse(direct, fmt.Errorf("%s is not the IPv4 address of another node", peer.Address))
			continue
		case c.Backend == catalog.HostGateway && !have.onLink(peer.Address):
			refuse(direct, fmt.Errorf("node %s is not on the link of %s, and %s needs all nodes on one link; move it there or use %s %s",
				peer.Address, have.uplink.name, catalog.HostGateway, catalog.OptCNIBackend, catalog.VXLAN))
			continue
		}
		// A machine that is replaced can leave its address to a node with another subnet.
		first := !addresses[peer.Address]
		addresses[peer.Address] = true
		want.nodes = append(want.nodes, peer.Address)
		if c.Backend == catalog.HostGateway {
			add(direct)
			continue
		}
		end := tunnelAddress(peer.Subnet)
		want.entries = append(want.entries,
			entry{kind: forwarding, mac: tunnelMAC(peer.Subnet), address: peer.Address, permanent: true},
			entry{kind: neighbour, mac: tunnelMAC(peer.Subnet), address: end, permanent: true})
		add(route{protocol: protocol, table: mainTable, to: peer.Subnet, via: end, link: tunnelName})
		if first {
			add(route{protocol: protocol, table: nodeTable, to: single(peer.Address), via: end, link: tunnelName})
		}
	}
	for _, subnet := range c.Keep {
		if !subnets[subnet] && isSubnet(subnet) {
			subnets[subnet] = true
			want.keep(subnet, have)
		}
	}
	slices.SortFunc(want.nodes, netip.Addr.Compare)
	want.nodes = slices.Compact(want.nodes)
	return want, refusals
}

// keep adds the existing routes and entries for a subnet to what is desired, so that they stay.
func (d *desired) keep(subnet netip.Prefix, have state) {
	for _, r := range have.routes {
		if r.to != subnet && r.via != tunnelAddress(subnet) || slices.ContainsFunc(d.routes, r.displaces) {
			continue
		}
		d.routes = append(d.routes, r)
		if r.link != tunnelName && r.via.IsValid() {
			d.nodes = append(d.nodes, r.via)
		}
	}
	for _, e := range have.entries {
		if e.mac != tunnelMAC(subnet) {
			continue
		}
		d.entries = append(d.entries, e)
		if e.kind == forwarding {
			d.nodes = append(d.nodes, e.address)
		}
	}
}

func comparePeers(a, b Peer) int { return a.Subnet.Compare(b.Subnet) }

// without returns the members of a that are not in b, in order.
func without[T comparable](a, b []T) []T {
	drop := make(map[T]bool, len(b))
	for _, v := range b {
		drop[v] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(v T) bool { return drop[v] })
}

// link is a network interface.
type link struct {
	name string
	mtu  int
}

// state is what the machine has.
type state struct {
	// uplink holds the node's address.
	uplink link
	tunnel *tunnelState
	bridge *link
	// podLinks are the machine's ends of the pods' veth pairs.
	podLinks []link
	// routes are Coven's, and foreign are all others.
	routes, foreign []route
	entries         []entry
	rules           []rule
	table           *tableState
}

func observe(ctx context.Context, listed *tableCache) (state, error) {
	var s state
	all, err := listLinks()
	if err != nil {
		return s, err
	}
	for _, l := range all {
		switch l.Attrs().Name {
		case tunnelName:
			if s.tunnel, err = observeTunnel(l, all); err != nil {
				return s, err
			}
			if s.entries, err = observeEntries(l); err != nil {
				return s, err
			}
		case bridgeName:
			if l.Type() != "bridge" {
				return s, errNameTaken(l)
			}
			s.bridge = &link{bridgeName, l.Attrs().MTU}
			s.podLinks = all.vethsOf(l)
		}
	}
	if s.routes, s.foreign, err = observeRoutes(all); err != nil {
		return s, err
	}
	if s.rules, err = observeRules(); err != nil {
		return s, err
	}
	s.table, err = listed.observe(ctx)
	return s, err
}

// onLink reports whether the uplink reaches an address without a gateway.
func (s state) onLink(address netip.Addr) bool {
	return slices.ContainsFunc(s.foreign, func(r route) bool {
		return r.table == mainTable && r.link == s.uplink.name && !r.via.IsValid() && r.to.Contains(address)
	})
}

func errNameTaken(l netlink.Link) error {
	return fmt.Errorf("cannot use the link name %s: a %s link that Coven did not make has it; rename or delete that link", l.Attrs().Name, l.Type())
}
