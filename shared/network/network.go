// Package network gives pods their network: the CNI configuration of one node,
// and the links, routes and rules that join it to the other nodes.
//
// Its Plan functions only observe. They return the changes that would make the
// machine match, and none when it does.
package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"coven/shared/catalog"
)

// Where the container runtime looks for the network.
const (
	ConfPath = "/etc/cni/net.d/10-coven.conflist"
	BinDir   = "/opt/cni/bin"
)

// Modules lists the kernel's modules that a backend needs.
func Modules(backend catalog.Backend) []string {
	modules := []string{"bridge", "br_netfilter", "veth"}
	if backend == catalog.VXLAN {
		modules = append(modules, "vxlan")
	}
	return modules
}

// BridgeName is the link that the pods are on.
const BridgeName = "coven-pods"

// The names and numbers that tell Coven's objects from everyone else's.
const (
	networkName = "coven"
	tunnelName  = "coven-vxlan"
	tableName   = "coven-pods"
	vni         = 167
	protocol    = 167
	// nodeTable is the routing table that leads from pods to other nodes' own addresses.
	nodeTable    = 1670
	rulePriority = 1670
	// podMark is clear of the bits that kube-proxy and portmap use.
	podMark = 0x1000
)

// Peer is another node.
type Peer struct {
	Subnet netip.Prefix
	// Address is the node's tunnel address, on the cluster network.
	Address netip.Addr
	// Subnet6 and Address6 are their IPv6 counterparts. The node may lack either.
	Subnet6  netip.Prefix
	Address6 netip.Addr
}

// Config is the network that one node should have.
type Config struct {
	Backend                  catalog.Backend
	PodRanges, ServiceRanges catalog.Ranges
	// Subnet and Subnet6 hold this node's pods. Without Subnet6 the network is IPv4 only, whatever the ranges are.
	Subnet, Subnet6 netip.Prefix
	// Address is this node's address on the cluster network. Address6 is its IPv6 address on the same link, if it has one.
	Address, Address6 netip.Addr
	// MTU is the MTU of pods.
	MTU int
	// Policies is set if the node enforces NetworkPolicies. HoldPods adds PolicyPlugin to the conflist.
	Policies, HoldPods bool
	// Peers may include this node, which is ignored.
	Peers []Peer
	// Keep lists granted subnets, of both families, whose node has not been heard from. Their routes
	// stay as they are.
	Keep []netip.Prefix
}

func (c Config) dualStack() bool { return c.Subnet6.IsValid() }

// Change is one step towards the wanted network. The changes of a plan run in
// order, and stop at the first error.
type Change struct {
	// What is one log line, such as "add route 10.1.2.0/24 via 10.77.0.12".
	What string
	Do   func(context.Context) error
}

// change makes a Change whose error says what it was doing.
func change(what string, do func(context.Context) error) Change {
	return Change{What: what, Do: func(ctx context.Context) error {
		err := ctx.Err()
		if err == nil {
			err = do(ctx)
		}
		if err != nil {
			return fmt.Errorf("cannot %s: %w", what, err)
		}
		return nil
	}}
}

// syscallChange makes a Change from system calls that do not block.
func syscallChange(what string, do func() error) Change {
	return change(what, func(context.Context) error { return do() })
}

// paths are the files that the package touches. Tests point them at temporary folders.
type paths struct {
	conf, bin string
	// state is libcni's folder. It must be the one that the container runtime uses.
	state string
}

var system = paths{conf: ConfPath, bin: BinDir, state: "/var/lib/cni"}

// minMTU is the smallest packet that every IPv4 host must accept.
const minMTU = 576

// checkPods checks the part of the configuration that concerns this node's pods.
func (c Config) checkPods() error {
	switch {
	case c.Backend != catalog.VXLAN && c.Backend != catalog.HostGateway:
		return fmt.Errorf("backend %q has no pod network", c.Backend)
	case !isSubnet(c.Subnet, ipv4):
		return fmt.Errorf("pod subnet %s is not an IPv4 network", c.Subnet)
	case c.MTU < minMTU:
		return fmt.Errorf("pod MTU %d is below %d; raise the MTU of the cluster network", c.MTU, minMTU)
	case !c.dualStack():
		return nil
	case !isSubnet(c.Subnet6, ipv6):
		return fmt.Errorf("pod subnet %s is not an IPv6 network", c.Subnet6)
	}
	return checkIPv6MTU(c.MTU)
}

func (c Config) check() error {
	if err := c.checkPods(); err != nil {
		return err
	}
	switch {
	case !isSubnet(c.PodRanges.First(), ipv4) || !isSubnet(c.ServiceRanges.First(), ipv4):
		return errors.New("the first pod and service ranges must be IPv4 networks")
	case !covers(c.PodRanges, c.Subnet):
		return fmt.Errorf("pod subnet %s is outside the pod range %s", c.Subnet, c.PodRanges)
	case c.dualStack() && !covers(c.PodRanges, c.Subnet6):
		return fmt.Errorf("pod subnet %s is outside the pod range %s", c.Subnet6, c.PodRanges)
	case !c.Address.Is4():
		return fmt.Errorf("node address %s is not an IPv4 address", c.Address)
	}
	return nil
}

func isSubnet(p netip.Prefix, f family) bool {
	return p.IsValid() && familyOf(p.Addr()) == f && p == p.Masked()
}

// covers reports whether a subnet lies within one of the ranges.
func covers(ranges catalog.Ranges, subnet netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Bits() <= subnet.Bits() && r.Contains(subnet.Addr()) })
}
