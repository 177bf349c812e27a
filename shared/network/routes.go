package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const mainTable = unix.RT_TABLE_MAIN

type route struct {
	protocol, table, metric int
	to                      netip.Prefix
	via, source             netip.Addr
	link                    string
}

func (r route) String() string {
	s := "route " + r.to.String()
	if r.via.IsValid() {
		s += " via " + r.via.String()
	}
	if r.link != "" {
		s += " on " + r.link
	}
	if r.table != mainTable {
		s += fmt.Sprintf(" in table %d", r.table)
	}
	return s
}

// displaces reports whether writing one route overwrites the other.
func (r route) displaces(other route) bool {
	return r.to == other.to && r.table == other.table && r.metric == other.metric
}

// observeRoutes lists the routes of both families. A route is Coven's if it has Coven's protocol number or goes through Coven's tunnel.
func observeRoutes(all links) (ours, foreign []route, err error) {
	var list []netlink.Route
	for _, f := range kernelFamilies() {
		routes, err := dump("routes", func() ([]netlink.Route, error) {
			return netlink.RouteListFiltered(f.netlink, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		})
		if err != nil {
			return nil, nil, err
		}
		list = append(list, routes...)
	}
	for _, n := range list {
		r := route{
			protocol: int(n.Protocol), table: n.Table, metric: n.Priority,
			to: toPrefix(n.Dst), via: toAddr(n.Gw), source: toAddr(n.Src), link: all.name(n.LinkIndex),
		}
		if via, ok := n.Via.(*netlink.Via); ok {
			r.via = toAddr(via.Addr)
		}
		switch {
		case r.table == unix.RT_TABLE_LOCAL:
		case r.protocol == protocol || r.link == tunnelName && r.protocol != unix.RTPROT_KERNEL:
			ours = append(ours, r)
		default:
			foreign = append(foreign, r)
		}
	}
	return ours, foreign, nil
}

func decideRoutes(want, have []route) []Change {
	var changes []Change
	missing, unwanted := without(want, have), without(have, want)
	for _, r := range missing {
		verb := "add "
		// A replacement leaves no moment without a route.
		if i := slices.IndexFunc(unwanted, r.displaces); i >= 0 {
			verb, unwanted = "replace ", slices.Delete(unwanted, i, i+1)
		}
		changes = append(changes, syscallChange(verb+r.String(), r.write))
	}
	for _, r := range unwanted {
		changes = append(changes, syscallChange("remove "+r.String(), r.remove))
	}
	return changes
}

func (r route) write() error {
	return withLink(r.link, func(l netlink.Link) error {
		n := r.message()
		n.LinkIndex = l.Attrs().Index
		switch {
		case !r.via.IsValid():
			n.Scope = netlink.SCOPE_LINK
		case r.link == tunnelName && r.via.Is4():
			n.SetFlag(netlink.FLAG_ONLINK)
		}
		return netlink.RouteReplace(n)
	})
}

func (r route) remove() error {
	n := r.message()
	n.Scope = netlink.SCOPE_NOWHERE
	if err := netlink.RouteDel(n); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

func (r route) message() *netlink.Route {
	return &netlink.Route{
		Protocol: netlink.RouteProtocol(r.protocol), Table: r.table, Priority: r.metric,
		Dst: toIPNet(r.to), Gw: r.via.AsSlice(), Src: r.source.AsSlice(),
	}
}

// rule is a policy-routing rule.
type rule struct {
	family          int
	from            netip.Prefix
	mark, mask      uint32
	table, priority int
}

// podRule routes the connections that pods open to other nodes through the tunnel. On the cluster network itself,
// reverse-path filters and a cloud's anti-spoofing checks would drop a packet with a pod's source address. Replies
// are not marked, since they must return the way that their request came.
func podRule(subnet netip.Prefix) rule {
	return rule{family: familyOf(subnet.Addr()).netlink, from: subnet, mark: podMark, mask: podMark, table: nodeTable, priority: rulePriority}
}

func (r rule) String() string {
	return fmt.Sprintf("routing rule from %s to table %d", r.from, r.table)
}

func observeRules() ([]rule, error) {
	var list []netlink.Rule
	for _, f := range kernelFamilies() {
		rules, err := dump("routing rules", func() ([]netlink.Rule, error) { return netlink.RuleList(f.netlink) })
		// A kernel may have IPv6 without its routing rules.
		if err != nil && (f == ipv4 || !errors.Is(err, unix.EAFNOSUPPORT)) {
			return nil, err
		}
		list = append(list, rules...)
	}
	var rules []rule
	for _, n := range list {
		if n.Protocol != protocol {
			continue
		}
		r := rule{family: n.Family, from: toPrefix(n.Src), mark: n.Mark, table: n.Table, priority: n.Priority}
		if n.Mask != nil {
			r.mask = *n.Mask
		}
		rules = append(rules, r)
	}
	return rules, nil
}

func decideRules(want, have []rule) []Change {
	var changes []Change
	for _, r := range without(have, want) {
		changes = append(changes, syscallChange("remove "+r.String(), func() error {
			if err := netlink.RuleDel(r.message()); !errors.Is(err, unix.ENOENT) {
				return err
			}
			return nil
		}))
	}
	for _, r := range without(want, have) {
		changes = append(changes, syscallChange("add "+r.String(), func() error { return netlink.RuleAdd(r.message()) }))
	}
	return changes
}

func (r rule) message() *netlink.Rule {
	n := netlink.NewRule()
	n.Family, n.Protocol = r.family, protocol
	n.Mark, n.Mask, n.Table, n.Priority = r.mark, &r.mask, r.table, r.priority
	if r.from.Bits() > 0 {
		n.Src = toIPNet(r.from)
	}
	return n
}
