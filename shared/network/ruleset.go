package network

import (
	"fmt"

	"github.com/google/nftables"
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
