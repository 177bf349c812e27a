package local

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	files "coven/shared/host"
	"coven/shared/spec"
)

const (
	subnet6Bits = 64
	minIPv6MTU  = 1280
)

// SupplyIPv6 gives the model's machines IPv6 addresses, now and at each later boot. It is safe to repeat.
func (p *Provider) SupplyIPv6(ctx context.Context, c spec.Cluster) (err error) {
	defer func() { err = wrap("give IPv6 addresses to the machines of model "+p.cfg.Model, err) }()
	// A model whose machines are all reached by SSH has no network here.
	if _, err := p.store().model(); errors.Is(err, errNotPrepared) {
		return nil
	}
	return p.call(ctx, request{Op: opIPv6, Setup: Setup{Avoid: slices.Concat(c.PodRanges, c.ServiceRanges)}}, streams{})
}

// chooseSubnet6 returns a unique local network that overlaps nothing taken. The model's random tag is part of it,
// which keeps it apart from other models' and from the host's networks.
func chooseSubnet6(m model, taken []netip.Prefix) (netip.Prefix, error) {
	tag, _ := hex.DecodeString(m.Tag) // The store has checked it.
	const uniqueLocal, first = 0xfd, 0xc0
	for i := range 256 {
		address := [16]byte{uniqueLocal, byte(first + i)}
		copy(address[2:], tag)
		if subnet := netip.PrefixFrom(netip.AddrFrom16(address), subnet6Bits); !slices.ContainsFunc(taken, subnet.Overlaps) {
			return subnet, nil
		}
	}
	return netip.Prefix{}, errors.New("the cluster's ranges cover all of fd00::/8; narrow them")
}

// address6 is the IPv6 counterpart of an address in the model's subnet. It ends in the same byte.
func (m model) address6(address netip.Addr) netip.Addr {
	bytes := m.Subnet6.Addr().As16()
	bytes[15] = address.As4()[3]
	return netip.AddrFrom16(bytes)
}

// addIPv6 gives the model its IPv6 subnet, and the running machines their addresses.
func addIPv6(ctx context.Context, st store, avoid []netip.Prefix) error {
	m, err := st.model()
	if err != nil {
		return err
	}
	if !m.Subnet6.IsValid() {
		if m, err = claimSubnet6(ctx, st, m, avoid); err != nil {
			return err
		}
	}
	h := host{store: st, m: m}
	if err := h.ensureNetwork(ctx); err != nil {
		return err
	}
	machines, err := st.machines()
	if err != nil {
		return err
	}
	for _, mc := range machines {
		if mc.Init.alive() {
			err = errors.Join(err, wrap("connect machine "+mc.ID, connectIPv6(m, mc, mc.Init)))
		}
	}
	return err
}

// claimSubnet6 records nothing if the host cannot have IPv6, so that the model's machines still start.
func claimSubnet6(ctx context.Context, st store, m model, avoid []netip.Prefix) (_ model, err error) {
	if !files.HasIPv6() {
		return m, errors.New("the host's kernel has no IPv6; take ipv6.disable=1 off its command line, and reboot")
	}
	if bridge, err := netlink.LinkByName(m.bridge()); err == nil && bridge.Attrs().MTU < minIPv6MTU {
		return m, fmt.Errorf("bridge %s has the MTU %d of the host's uplink, and IPv6 needs %d; disconnect the VPN, and deploy a new model", m.bridge(), bridge.Attrs().MTU, minIPv6MTU)
	}
	if m.Subnet6, err = chooseSubnet6(m, avoid); err != nil {
		return m, err
	}
	// The table is otherwise written only when it is missing.
	if err := applyRules(ctx, ruleset(m)); err != nil {
		return m, wrap("set up the firewall", err)
	}
	return m, st.saveModel(m)
}

// enableIPv6 gives a link an address. Nobody on the model's network may advertise routes, and no address is
// there twice, so the link need not wait to find that out.
func enableIPv6(link netlink.Link, address netip.Addr) error {
	conf := "ipv6/conf/" + link.Attrs().Name
	return errors.Join(
		setSysctl(conf+"/accept_ra", "0"), setSysctl(conf+"/accept_dad", "0"), setSysctl(conf+"/disable_ipv6", "0"),
		netlink.AddrReplace(link, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(subnet6Bits, 128)}, Flags: unix.IFA_F_NODAD}),
	)
}

// reachesOutByIPv6 reports whether the model's machines get an IPv6 route beyond the host. Without one
// a call fails at once, where a host that does not forward would leave the caller waiting.
func reachesOutByIPv6(m model) (bool, error) {
	if !m.Subnet6.IsValid() || m.Offline {
		return false, nil
	}
	routes, err := hostRoutes(netlink.FAMILY_V6)
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return isDefault(r) && r.Type == unix.RTN_UNICAST }), err
}

// forwardIPv6 leaves alone a host that has no use for forwarding.
func forwardIPv6(m model) error {
	if out, err := reachesOutByIPv6(m); !out {
		return err
	}
	return wrap("turn on IPv6 forwarding", files.ForwardIPv6())
}

// connectIPv6 gives a machine its IPv6 address and route, if the model has that family.
func connectIPv6(m model, mc machine, first process) error {
	if !m.Subnet6.IsValid() {
		return nil
	}
	out, err := reachesOutByIPv6(m)
	if err != nil {
		return err
	}
	return onMachineLink(first, func(link netlink.Link) error {
		if err := enableIPv6(link, m.address6(mc.Address)); err != nil {
			return err
		}
		if err := netlink.LinkSetUp(link); err != nil || !out {
			return err
		}
		return netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: m.address6(m.gateway()).AsSlice()})
	})
}
