package network

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// listRules asks the kernel for the rules of a chain, which is much cheaper
// than running nft. A chain that does not exist has none.
func listRules(f family, table, chain string) ([]*nftables.Rule, error) {
	rules, err := new(nftables.Conn).GetRules(&nftables.Table{Family: f.tables, Name: table}, &nftables.Chain{Name: chain})
	if err != nil {
		return nil, fmt.Errorf("cannot list the nftables chain %s %s: %w", f.table(table), chain, err)
	}
	return rules, nil
}

// lacksTable reports whether the kernel is known not to have a table. It spares an IPv4 cluster the runs of nft for IPv6.
func lacksTable(f family, name string) bool {
	tables, err := new(nftables.Conn).ListTablesOfFamily(f.tables)
	return err == nil && !slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == name })
}

type tableChain struct{ table, chain string }

// serviceChains has, for each mode of kube-proxy, some chains that always hold rules.
var serviceChains = [][]tableChain{
	{{"kube-proxy", "nat-prerouting"}, {"kube-proxy", "nat-output"}, {"kube-proxy", "services"}},
	{{"nat", "KUBE-POSTROUTING"}, {"filter", "KUBE-FORWARD"}},
}

// HasServiceRules reports whether kube-proxy's rules are in the kernel. Those of
// either mode count, since kube-proxy follows a change of mode one node at a time.
func HasServiceRules(dualStack bool) (bool, error) {
	if present, err := hasServiceRules(ipv4); !present || !dualStack {
		return present, err
	}
	return hasServiceRules(ipv6)
}

func hasServiceRules(f family) (bool, error) {
	for _, mode := range serviceChains {
		if filled, err := allHoldRules(f, mode); filled || err != nil {
			return filled, err
		}
	}
	return false, nil
}

func allHoldRules(f family, chains []tableChain) (bool, error) {
	for _, c := range chains {
		if rules, err := listRules(f, c.table, c.chain); len(rules) == 0 {
			return false, err
		}
	}
	return true, nil
}

// tableCache keeps the last listings of the nftables tables, which are by far the slowest thing that a plan observes.
type tableCache struct {
	generation    uint32
	table, table6 *tableState
}

// refresh lists the tables again only if any of nftables has changed.
func (m *tableCache) refresh(ctx context.Context) error {
	// A change between the two calls leaves an older generation here, and so causes another listing.
	now := rulesetGeneration()
	if now != 0 && now == m.generation {
		return nil
	}
	table, err := observeTable(ctx, ipv4)
	if err != nil {
		return err
	}
	table6, err := observeTable(ctx, ipv6)
	if err == nil {
		*m = tableCache{now, table, table6}
	}
	return err
}

// rulesetGeneration returns the kernel's count of nftables transactions, which is never 0. It returns 0 if the
// count cannot be read.
func rulesetGeneration() uint32 {
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	req.AddData(&nl.Nfgenmsg{Version: unix.NFNETLINK_V0})
	replies, err := req.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil || len(replies) != 1 || len(replies[0]) < nl.SizeofNfgenmsg {
		return 0
	}
	attributes, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofNfgenmsg:])
	if id := attributes[unix.NFTA_GEN_ID].Value; err == nil && len(id) == 4 {
		return binary.BigEndian.Uint32(id)
	}
	return 0
}
