package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"coven/shared/host"
)

const (
	// minIPv6MTU is the smallest MTU of an IPv6 link. Below it the kernel takes IPv6 off the link.
	minIPv6MTU = 1280
	// ipv6Metric is what the kernel gives an IPv6 route that names no metric.
	ipv6Metric = 1024
)

// CheckIPv6 says why this machine cannot give IPv6 to pods with that MTU.
func CheckIPv6(podMTU int) error {
	if !host.HasIPv6() {
		return errors.New("the kernel has no IPv6; take ipv6.disable=1 off its command line, and reboot")
	}
	return checkIPv6MTU(podMTU)
}

func checkIPv6MTU(podMTU int) error {
	if podMTU < minIPv6MTU {
		return fmt.Errorf("pod MTU %d is below the %d that IPv6 needs; raise the MTU of the cluster network by %d", podMTU, minIPv6MTU, minIPv6MTU-podMTU)
	}
	return nil
}

// gateway6 is the node's own address in its IPv6 subnet. The bridge plugin gives it to the bridge, and the tunnel has
// it too: the subnet's first address, which the tunnel has in IPv4, is the routers' anycast address in IPv6.
func gateway6(subnet netip.Prefix) netip.Addr { return subnet.Addr().Next() }

// tunnelHop6 is the next hop of the IPv6 routes to the node with that IPv4 subnet. It only selects a neighbour entry,
// so no link has it. It is link-local, since many kernels refuse any other next hop that a wider route covers.
func tunnelHop6(subnet netip.Prefix) netip.Addr {
	hop, m := [16]byte{0xfe, 0x80}, tunnelMAC(subnet)
	copy(hop[len(hop)-len(m):], m[:])
	return netip.AddrFrom16(hop)
}

// linkSysctls6 are the IPv6 settings of the bridge and the tunnel. Duplicate address detection would cut the first
// pods off for two seconds, and neither pods nor peers may advertise routes to the node.
func linkSysctls6(link string) []sysctl {
	conf := "net.ipv6.conf." + link
	return []sysctl{{conf + ".accept_dad", "0"}, {conf + ".accept_ra", "0"}, {conf + ".disable_ipv6", "0"}}
}

// ipv6State is what a dual-stack network needs to know of the machine's links.
type ipv6State struct {
	// hasAddress is set while the machine can send from the node's IPv6 address.
	hasAddress bool
	// set lists those of linkSysctls6 that hold.
	set []sysctl
}

func observeIPv6(address netip.Addr) (s ipv6State, err error) {
	for _, setting := range slices.Concat(linkSysctls6(BridgeName), linkSysctls6(tunnelName)) {
		holds, err := setting.isSet()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
		if holds {
			s.set = append(s.set, setting)
		}
	}
	addresses, err := listAddresses(nil, ipv6)
	s.hasAddress = slices.ContainsFunc(addresses, func(a netlink.Addr) bool {
		return toAddr(a.IP) == address && a.Flags&unix.IFA_F_TENTATIVE == 0
	})
	return s, err
}

// decideIPv6Links readies the bridge and the tunnel for IPv6.
func decideIPv6Links(c Config, have state) (changes []Change) {
	var links []string
	var addresses []netip.Prefix
	if c.dualStack() {
		links = []string{BridgeName}
		// The bridge plugin would make the bridge with the first pod, which is too late for its settings.
		if have.bridge == nil {
			changes = append(changes, createBridge(c.MTU))
		}
		if have.tunnel != nil {
			links, addresses = append(links, tunnelName), []netip.Prefix{single(gateway6(c.Subnet6))}
		}
	}
	for _, link := range links {
		for _, s := range without(linkSysctls6(link), have.ipv6.set) {
			changes = append(changes, s.set())
		}
	}
	if have.tunnel != nil {
		changes = append(changes, decideAddresses(addresses, have.tunnel.addresses6)...)
	}
	return changes
}

func createBridge(mtu int) Change {
	return syscallChange("create "+BridgeName, func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU = BridgeName, mtu
		// The bridge plugin may have made it just now.
		if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs}); !errors.Is(err, unix.EEXIST) {
			return err
		}
		return nil
	})
}
