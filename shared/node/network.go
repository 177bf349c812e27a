package node

import (
	"context"
	"errors"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/relation"
)

const leakRecheck = 20 * time.Second

// PodNetwork connects the node's pods to those of other nodes, and to Services.
type PodNetwork struct {
	Role catalog.Role

	planner network.Planner
	ports   network.HostPorts
	leaks   recheck
	// hadServiceRules is set once kube-proxy's rules were seen in the kernel.
	hadServiceRules bool
}

// Phase sets up the pod network.
func (pn *PodNetwork) Phase() phase.Phase {
	return phase.Phase{Name: "network", Summary: "Set up the pod network", Phases: []phase.Phase{
		copyNft(pn.Role),
		{Name: "networkd", Summary: "Keep systemd-networkd off the pod network", Run: keepNetworkdOff, NonBlocking: true},
		{Name: "overlay", Summary: "Program links, routes and masquerading from the cni relation", Run: pn.overlay, NonBlocking: true, Quiet: true},
		{Name: "cni", Summary: "Validate and install the CNI configuration; free leaked addresses", Run: pn.cni, NonBlocking: true},
		{Name: "host-ports", Summary: "Restore pods' host ports after their rules were flushed", Run: pn.hostPorts, NonBlocking: true},
	}}
}

func keepNetworkdOff(_ context.Context, p *phase.Pass) error {
	if !network.RunsNetworkd() {
		return nil
	}
	return p.Write(network.NetworkdFiles()...)
}

func (pn *PodNetwork) hostPorts(ctx context.Context, p *phase.Pass) error {
	changes, err := pn.ports.Plan(ctx, runtimeOf(p).liveSandboxes)
	return apply(ctx, p, changes, err)
}

// networkConfig is the network that the grants and the cni relation ask for.
func networkConfig(p *phase.Pass, mtu int) network.Config {
	c := network.Config{
		Backend: p.Cluster.Backend, PodRange: p.Cluster.PodRange, ServiceRange: p.Cluster.ServiceRange,
		Subnet: p.Self.Subnet, Address: p.Self.Address, MTU: mtu,
	}
	for _, g := range p.View.Nodes() {
		if bag := p.View.Records[g.Unit].CNI; g.Unit == p.Self.Unit {
			continue
		} else if bag != nil {
			c.Peers = append(c.Peers, network.Peer{Subnet: bag.Subnet, Address: bag.Address})
		} else {
			c.Keep = append(c.Keep, g.Subnet)
		}
	}
	return c
}

func observeNetwork(p *phase.Pass) (network.Config, error) {
	mtu, err := network.PodMTU(p.Self.Address, p.Cluster.Backend)
	return networkConfig(p, mtu), err
}

// apply makes all changes: one peer's bad route must not cost the others theirs.
func apply(ctx context.Context, p *phase.Pass, changes []network.Change, planErr error) error {
	errs := []error{planErr}
	for _, c := range changes {
		errs = append(errs, p.Change(c.What, func() error { return c.Do(ctx) }))
	}
	return errors.Join(errs...)
}

func (pn *PodNetwork) overlay(ctx context.Context, p *phase.Pass) error {
	c, err := observeNetwork(p)
	if err != nil {
		return err
	}
	p.Record.CNI = &relation.CNIBag{Subnet: c.Subnet, Address: c.Address, MTU: c.MTU}
	changes, err := pn.planner.Plan(ctx, c)
	return apply(ctx, p, changes, err)
}

func (pn *PodNetwork) cni(ctx context.Context, p *phase.Pass) error {
	if p.Cluster.Backend == catalog.NoBackend {
		return nil
	}
	c, err := observeNetwork(p)
	if err != nil {
		return err
	}
	conflist, err := network.Conflist(c)
	if err != nil {
		return err
	}
	if file := host.Public(network.ConfPath, conflist); !file.Matches() {
		if err := network.Validate(ctx, conflist); err != nil {
			return err
		}
		if err := p.Write(file); err != nil {
			return err
		}
	}
	return pn.leaks.every(leakRecheck, "", func() error {
		changes, err := network.PlanGC(ctx, conflist, runtimeOf(p).liveSandboxes)
		return apply(ctx, p, changes, err)
	})
}
