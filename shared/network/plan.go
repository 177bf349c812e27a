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
	changes, err := planSysctls(c)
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
	if c.dualStack() {
		if have.ipv6, err = observeIPv6(c.Address6); err != nil {
			return nil, err
		}
	}
	return append(changes, p.decide(c, have)...), nil
}

// decide is pure: nothing happens until a change is run.
func (p paths) decide(c Config, have state) []Change {
	changes, have := decideTunnel(c, have)
	changes = append(changes, p.decideMTU(c.MTU, have)...)
	want := desiredState(c, have)
	return slices.Concat(
		// The tables come first, since they guard the tunnel.
		decideTable(ipv4, chains(c, have.uplink.name), ipv4.only(want.nodes), have.table),
		decideTable(ipv6, chains6(c), ipv6.only(want.nodes), have.table6),
		changes,
		// A link has IPv6 only once its MTU is large enough.
		decideIPv6Links(c, have),
		decideEntries(want.entries, have.entries),
		decideRoutes(want.routes, have.routes),
		decideRules(want.rules, have.rules),
		want.refusals,
	)
}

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
	table, table6   *tableState
	// ipv6 is observed only for a dual-stack network.
	ipv6 ipv6State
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
		case BridgeName:
			if l.Type() != "bridge" {
				return s, errNameTaken(l)
			}
			s.bridge = &link{BridgeName, l.Attrs().MTU}
			s.podLinks = all.vethsOf(l)
		}
	}
	if s.routes, s.foreign, err = observeRoutes(all); err != nil {
		return s, err
	}
	if s.rules, err = observeRules(); err != nil {
		return s, err
	}
	err = listed.refresh(ctx)
	s.table, s.table6 = listed.table, listed.table6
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
