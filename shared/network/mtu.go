package network

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"coven/shared/catalog"
)

// PodMTU is the largest MTU that pods can have on the link that holds an address.
func PodMTU(address netip.Addr, backend catalog.Backend) (int, error) {
	uplink, err := findUplink(address)
	if err != nil {
		return 0, err
	}
	if backend == catalog.VXLAN {
		return uplink.mtu - vxlanOverhead, nil
	}
	return uplink.mtu, nil
}

func (p paths) decideMTU(mtu int, have state) []Change {
	var changes []Change
	if have.tunnel != nil && have.tunnel.mtu != mtu {
		changes = append(changes, syscallChange(fmt.Sprintf("set the MTU of %s to %d", tunnelName, mtu), func() error { return setMTU(tunnelName, mtu) }))
	}
	var pods []string
	for _, l := range have.podLinks {
		if l.mtu != mtu {
			pods = append(pods, l.name)
		}
	}
	if len(pods) > 0 {
		changes = append(changes, syscallChange(fmt.Sprintf("set the MTU of running pods to %d", mtu), func() error { return p.setPodMTU(pods, mtu) }))
	}
	if have.bridge != nil && have.bridge.mtu != mtu {
		changes = append(changes, syscallChange(fmt.Sprintf("set the MTU of %s to %d", BridgeName, mtu), func() error { return setMTU(BridgeName, mtu) }))
	}
	return changes
}

// setPodMTU changes both ends of the pods' links. The machine's ends come last,
// because they are what the next pass looks at.
func (p paths) setPodMTU(hostEnds []string, mtu int) error {
	attachments, err := p.attachments()
	if err != nil {
		return err
	}
	for _, a := range attachments {
		// A pod that stops meanwhile is no fault.
		if err := setMTUInside(a.NetNS, a.IfName, mtu); err != nil && !isLinkGone(err) && isNamespace(a.NetNS) {
			return fmt.Errorf("sandbox %s: %w", a.ContainerID, err)
		}
	}
	for _, name := range hostEnds {
		if err := setMTU(name, mtu); err != nil && !isLinkGone(err) {
			return fmt.Errorf("link %s: %w", name, err)
		}
	}
	return nil
}

func setMTU(name string, mtu int) error {
	return withLink(name, func(l netlink.Link) error { return netlink.LinkSetMTU(l, mtu) })
}

func setMTUInside(namespace, name string, mtu int) error {
	ns, err := netns.GetFromPath(namespace)
	if err != nil {
		return err
	}
	defer func() { _ = ns.Close() }()
	handle, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	l, err := handle.LinkByName(name)
	if err != nil {
		return err
	}
	return handle.LinkSetMTU(l, mtu)
}
