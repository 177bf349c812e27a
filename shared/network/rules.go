package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// rule is a policy-routing rule.
type rule struct {
	from            netip.Prefix
	mark, mask      uint32
	table, priority int
}

// podRule routes the connections that pods open to other nodes through the tunnel. On the cluster network itself,
// reverse-path filters and a cloud's anti-spoofing checks would drop a packet with a pod's source address. Replies
// are not marked, since they must return the way that their request came.
func podRule(subnet netip.Prefix) rule {
	return rule{from: subnet, mark: podMark, mask: podMark, table: nodeTable, priority: rulePriority}
}

func (r rule) String() string {
	return fmt.Sprintf("routing rule from %s to table %d", r.from, r.table)
}

func observeRules() ([]rule, error) {
	list, err := dump("routing rules", func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_V4) })
	var rules []rule
	for _, n := range list {
		if n.Protocol != protocol {
			continue
		}
		r := rule{from: toPrefix(n.Src), mark: n.Mark, table: n.Table, priority: n.Priority}
		if n.Mask != nil {
			r.mask = *n.Mask
		}
		rules = append(rules, r)
	}
	return rules, err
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
	n.Family, n.Protocol = netlink.FAMILY_V4, protocol
	n.Src, n.Mark, n.Mask, n.Table, n.Priority = toIPNet(r.from), r.mark, &r.mask, r.table, r.priority
	return n
}
