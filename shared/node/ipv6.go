package node

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/network"
	"coven/shared/relation"
)

const (
	codeNoIPv6 health.Code = "ipv6-unavailable"
	// address6GracePeriod is how long a node waits for its IPv6 address to return, as after a reboot, before it
	// takes another. A new address restarts the kubelet.
	address6GracePeriod = 2 * time.Minute
)

// ipv6Address chooses the node's IPv6 address, and keeps it in the node's record, where later phases read it.
type ipv6Address struct {
	// missing is when the link was first seen without the address.
	missing time.Time
}

func (a *ipv6Address) phase() phase.Phase {
	return phase.Phase{Name: "ipv6", Summary: "With dual stack: find the node's IPv6 address", Run: a.run, NonBlocking: true, Renders: true}
}

func (a *ipv6Address) run(_ context.Context, p *phase.Pass) error {
	// Peers need the address before this node's turn has come. A rehearsal is only about the spec that it follows.
	committed := p.View.Spec.Cluster().DualStack()
	if !p.Cluster.DualStack() && (!committed || p.Planning) {
		if !p.Planning && address6Of(p).IsValid() {
			setAddress6(p, netip.Addr{})
		}
		return nil
	}
	mtu, err := network.PodMTU(p.Self.Address, p.Cluster.Backend)
	if err != nil {
		return err
	}
	if err := network.CheckIPv6(mtu); err != nil {
		return health.Blocked(codeNoIPv6, "%v", err)
	}
	found, err := network.FindAddresses6(p.Self.Address)
	if err != nil {
		return err
	}
	// A plan must not fail for this: local machines get their addresses just before the change is committed.
	if p.Planning && !p.Committing && !committed && len(found.Stable) == 0 {
		setAddress6(p, netip.IPv6Unspecified())
		return p.Change("wait until link "+found.Link+" has an IPv6 address", func() error { return nil })
	}
	address, err := a.choose(address6Of(p), found, time.Now())
	setAddress6(p, address)
	return err
}

// choose keeps the address that the node has for as long as the link has it, even if a better one appears.
// With an error it returns the address that the node had.
func (a *ipv6Address) choose(had netip.Addr, found network.Addresses6, now time.Time) (netip.Addr, error) {
	if slices.Contains(found.Held, had) {
		a.missing = time.Time{}
		return had, nil
	}
	if a.missing.IsZero() {
		a.missing = now
	}
	if had.IsValid() && now.Sub(a.missing) < address6GracePeriod {
		return had, health.Waiting(codeNoIPv6, "waiting for the node's IPv6 address %s to return to link %s", had, found.Link)
	}
	best, err := found.Best()
	if err != nil {
		return had, health.Blocked(codeNoIPv6, "%v", err)
	}
	return best, nil
}

// address6Of returns the node's IPv6 address, if it has chosen one.
func address6Of(p *phase.Pass) netip.Addr {
	if p.Record.CNI == nil {
		return netip.Addr{}
	}
	return p.Record.CNI.Address6
}

// setAddress6 replaces the bag, since the record shares it with the store.
func setAddress6(p *phase.Pass, address netip.Addr) {
	bag := relation.CNIBag{Subnet: p.Self.Subnet, Address: p.Self.Address, Address6: address}
	if p.Record.CNI != nil {
		bag.MTU = p.Record.CNI.MTU
	}
	p.Record.CNI = &bag
}
