package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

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
