package local

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	ethernetMTU = 1500
	machineLink = "eth0"
)

// lockNetwork serialises all models' changes to this network namespace.
func lockNetwork(ctx context.Context) (unlock func(), err error) {
	return lock(ctx, "/proc/self/ns/net", unix.LOCK_EX)
}

// ensureNetwork puts back whatever a reboot or a firewall reload has removed.
func (h host) ensureNetwork(ctx context.Context) error {
	unlock, err := lockNetwork(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := netlink.LinkByName(h.m.bridge()); err != nil {
		if err := h.checkNetworkIsFree(); err != nil {
			return err
		}
		loadModules(ctx)
	}
	// The rules come first, so an offline model is never open for a moment.
	if err := installFirewall(ctx, h.m); err != nil {
		return wrap("set up the firewall", err)
	}
	if err := ensureBridge(h.m); err != nil {
		return err
	}
	if err := forwardIPv6(h.m); err != nil {
		return err
	}
	if h.m.Offline {
		// Forwarding from the bridge alone lets the host refuse a packet, where it
		// would otherwise drop it and leave the sender waiting.
		return setSysctl("ipv4/conf/"+h.m.bridge()+"/forwarding", "1")
	}
	return setSysctl("ipv4/ip_forward", "1")
}

// checkNetworkIsFree is for a model that has lost its bridge.
func (h host) checkNetworkIsFree() error {
	machines, err := h.store.machines()
	if err != nil {
		return err
	}
	for _, mc := range machines {
		if mc.Init.alive() {
			return fmt.Errorf("machine %s is running but bridge %s is not here; run coven in the network namespace where the model was made, or stop all its machines first", mc.ID, h.m.bridge())
		}
	}
	routes, err := hostRoutes(netlink.FAMILY_V4)
	if err != nil {
		return err
	}
	for _, route := range routes {
		// The bridge's route wins over a wider one.
		if dst := prefixOf(route.Dst); dst.Bits() >= subnetBits && dst.Overlaps(h.m.Subnet) {
			return fmt.Errorf("the host now has a route to %s, inside the model's subnet %s; remove what made it (see \"ip route\") or destroy the model", dst, h.m.Subnet)
		}
	}
	return nil
}

func ensureBridge(m model) (err error) {
	defer func() { err = wrap("set up bridge "+m.bridge(), err) }()
	link, err := netlink.LinkByName(m.bridge())
	if isMissingLink(err) {
		// Without an address of its own a bridge takes a port's, and so changes it
		// as machines come and go.
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr = m.bridge(), hardwareAddress(m, m.gateway())
		if attrs.MTU, err = uplinkMTU(); err != nil {
			return err
		}
		link = &netlink.Bridge{LinkAttrs: attrs}
		err = netlink.LinkAdd(link)
	}
	if err != nil {
		return err
	}
	if m.Subnet6.IsValid() {
		err = enableIPv6(link, m.address6(m.gateway()))
	} else {
		err = disableIPv6(m.bridge())
	}
	return errors.Join(err, netlink.AddrReplace(link, linkAddress(m.gateway())), netlink.LinkSetUp(link))
}

// connect gives a machine that has not yet started its link, addresses and routes.
func (h host) connect(mc machine, first process) error {
	bridge, err := netlink.LinkByName(h.m.bridge())
	if err != nil {
		return err
	}
	ns, err := netns.GetFromPid(first.PID)
	if err != nil {
		return err
	}
	defer closeQuietly(&ns)
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = h.m.port(mc), bridge.Attrs().MTU
	port := netlink.NewVeth(attrs)
	port.PeerName, port.PeerNamespace, port.PeerHardwareAddr = machineLink, netlink.NsFd(ns), hardwareAddress(h.m, mc.Address)
	if err := netlink.LinkAdd(port); err != nil {
		return err
	}
	// The host's end must not answer for the gateway while it is off the bridge.
	if err := errors.Join(disableIPv6(attrs.Name), netlink.LinkSetARPOff(port), h.plug(mc), netlink.LinkSetUp(port)); err != nil {
		return err
	}
	// IPv6 comes first, since its settings count only if they are made before the link is up.
	if err := connectIPv6(h.m, mc, first); err != nil {
		return err
	}
	return onMachineLink(first, func(link netlink.Link) error {
		return errors.Join(
			netlink.AddrAdd(link, linkAddress(mc.Address)),
			netlink.LinkSetUp(link),
			netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: h.m.gateway().AsSlice()}),
		)
	})
}

// onMachineLink runs f in a machine's network namespace.
func onMachineLink(first process, f func(netlink.Link) error) error {
	ns, err := netns.GetFromPid(first.PID)
	if err != nil {
		return err
	}
	defer closeQuietly(&ns)
	return onOwnThread(func() error {
		if err := netns.Set(ns); err != nil {
			return err
		}
		link, err := netlink.LinkByName(machineLink)
		if err != nil {
			return err
		}
		return f(link)
	})
}

// plug puts a machine's link on the bridge, or takes an isolated one's off.
func (h host) plug(mc machine) error {
	port, err := netlink.LinkByName(h.m.port(mc))
	if isMissingLink(err) {
		return fmt.Errorf("link %s is not here; run coven in the network namespace where the model was made", h.m.port(mc))
	}
	if err != nil {
		return err
	}
	if mc.Isolated {
		return netlink.LinkSetNoMaster(port)
	}
	bridge, err := netlink.LinkByName(h.m.bridge())
	if err != nil {
		return wrap("find bridge "+h.m.bridge(), err)
	}
	return netlink.LinkSetMaster(port, bridge)
}

func (h host) removeNetwork(ctx context.Context) error {
	unlock, err := lockNetwork(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := deleteLink(h.m.bridge()); err != nil {
		return err
	}
	return wrap("remove the firewall rules", removeFirewall(ctx, h.m))
}

// deleteLink frees a name at once, which the end of a namespace does not.
func deleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if isMissingLink(err) {
		return nil
	}
	return wrap("delete link "+name, err)
}

func isMissingLink(err error) bool {
	_, ok := errors.AsType[netlink.LinkNotFoundError](err)
	return ok || errors.Is(err, unix.ENODEV)
}

// hostRoutes lists every table, since VPNs keep their routes out of the main one.
func hostRoutes(family int) (routes []netlink.Route, err error) {
	for range 5 {
		routes, err = netlink.RouteListFiltered(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return routes, wrap("list the host's routes", err)
}

// isDefault also covers the halves with which VPNs override the default route.
func isDefault(route netlink.Route) bool { return prefixOf(route.Dst).Bits() < 8 }

// takenRanges lists the addresses that already mean something on this host.
func takenRanges() ([]netip.Prefix, error) {
	routes, err := hostRoutes(netlink.FAMILY_V4)
	if err != nil {
		return nil, err
	}
	var taken []netip.Prefix
	for _, route := range routes {
		if !isDefault(route) {
			taken = append(taken, prefixOf(route.Dst))
		}
	}
	for _, server := range nameServers(resolverFiles) {
		taken = append(taken, netip.PrefixFrom(server, server.BitLen()))
	}
	return taken, nil
}

// uplinkMTU is the smallest MTU among the default routes.
func uplinkMTU() (int, error) {
	routes, err := hostRoutes(netlink.FAMILY_V4)
	if err != nil {
		return 0, err
	}
	mtu := 0
	for _, route := range routes {
		if !isDefault(route) || route.Type != unix.RTN_UNICAST {
			continue
		}
		link, err := netlink.LinkByIndex(route.LinkIndex)
		if err != nil {
			continue // The route has several next hops, or its link just went.
		}
		for _, limit := range []int{link.Attrs().MTU, route.MTU} {
			if limit > 0 && (mtu == 0 || limit < mtu) {
				mtu = limit
			}
		}
	}
	if mtu == 0 {
		return ethernetMTU, nil
	}
	const jumboMTU = 9000
	return min(mtu, jumboMTU), nil
}

func prefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	addr, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits)
}

func linkAddress(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(subnetBits, 32)}}
}

// hardwareAddress is the same at each boot, so peers' neighbour caches hold.
func hardwareAddress(m model, addr netip.Addr) net.HardwareAddr {
	const locallyAdministered = 0x02
	tag, _ := hex.DecodeString(m.Tag) // The store has checked it.
	return append(append(net.HardwareAddr{locallyAdministered}, tag...), addr.As4()[3])
}

func disableIPv6(link string) error {
	return ignoreMissing(setSysctl("ipv6/conf/"+link+"/disable_ipv6", "1"))
}

// setSysctl writes only a change, since writing ip_forward resets other settings.
func setSysctl(name, value string) error {
	path := "/proc/sys/net/" + name
	if old, err := os.ReadFile(path); err != nil || strings.TrimSpace(string(old)) == value {
		return err
	}
	return os.WriteFile(path, []byte(value), 0o644)
}

// hostModules are what machines use but cannot load, and the kernel does not
// always load on demand.
var hostModules = []string{
	"overlay", "bridge", "br_netfilter", "veth", "vxlan", "nf_tables", "nf_conntrack", "nf_nat", "nft_compat",
	"loop", "fuse", "tun", "ifb", "sch_tbf", "sch_ingress",
}

func loadModules(ctx context.Context) {
	var missing []string
	for _, name := range hostModules {
		if !exists("/sys/module/" + name) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 && exists(modulesDir) && exists("/proc/modules") {
		// Some are optional or built in. CheckHost names those that are needed.
		_ = quietly(command(ctx, "modprobe", append([]string{"--all", "--quiet"}, missing...)...))
	}
}
