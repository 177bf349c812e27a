package network

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// listRules asks the kernel for the rules of an IPv4 chain, which is much cheaper
// than running nft. A chain that does not exist has none.
func listRules(table, chain string) ([]*nftables.Rule, error) {
	rules, err := new(nftables.Conn).GetRules(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: table}, &nftables.Chain{Name: chain})
	if err != nil {
		return nil, fmt.Errorf("cannot list the nftables chain %s %s: %w", table, chain, err)
	}
	return rules, nil
}

type tableChain struct{ table, chain string }

// serviceChains has, for each mode of kube-proxy, some chains that always hold rules.
var serviceChains = [][]tableChain{
	{{"kube-proxy", "nat-prerouting"}, {"kube-proxy", "nat-output"}, {"kube-proxy", "services"}},
	{{"nat", "KUBE-POSTROUTING"}, {"filter", "KUBE-FORWARD"}},
}

// HasServiceRules reports whether kube-proxy's rules are in the kernel. Those of
// either mode count, since kube-proxy follows a change of mode one node at a time.
func HasServiceRules() (bool, error) {
	for _, mode := range serviceChains {
		if filled, err := allHoldRules(mode); filled || err != nil {
			return filled, err
		}
	}
	return false, nil
}

func allHoldRules(chains []tableChain) (bool, error) {
	for _, c := range chains {
		if rules, err := listRules(c.table, c.chain); len(rules) == 0 {
			return false, err
		}
	}
	return true, nil
}

// tableCache keeps the last listing of the nftables table, which is by far the slowest thing that a plan observes.
type tableCache struct {
	generation uint32
	table      *tableState
}

// observe lists the table again only if any of nftables has changed.
func (m *tableCache) observe(ctx context.Context) (*tableState, error) {
	// A change between the two calls leaves an older generation here, and so causes another listing.
	now := rulesetGeneration()
	if now != 0 && now == m.generation {
		return m.table, nil
	}
	table, err := observeTable(ctx)
	if err == nil {
		*m = tableCache{now, table}
	}
	return table, err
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
