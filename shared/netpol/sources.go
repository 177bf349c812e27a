package netpol

import (
	"fmt"
	"strconv"

	"sigs.k8s.io/knftables"
)

// pinSources returns the rules that keep a pod from sending with a neighbour's address, and so with its rights.
// Any pod with NET_RAW could. They are in the bridge family, since only that sees which link a frame came in by.
func pinSources(endpoints []Endpoint, n Node) table {
	const links, sources = "links", "sources"
	t := newTable()
	rules := []string{
		"iifname != @" + links + " accept",
		// The bridge does not show tagged frames to the other table, and a pod takes those of VLAN 0 as untagged.
		"ether type { 8021q, 8021ad } counter drop",
	}
	var linkElements []element
	for _, subnet := range n.Subnets {
		f := familyOf(subnet.Addr())
		var elements []element
		for _, e := range endpoints {
			if e.Link != "" && subnet.Contains(e.Address) {
				elements = append(elements, element{address: e.Address, second: strconv.Quote(e.Link)})
				if e.Address.Is4() {
					linkElements = append(linkElements, element{second: strconv.Quote(e.Link)})
				}
			}
		}
		t.sets[f.set(sources)] = set{addressLinks.of(f), elements}
		fields := []string{fmt.Sprintf("%s saddr", f)}
		if subnet.Addr().Is4() {
			fields = append(fields, "arp saddr ip")
		}
		for _, field := range fields {
			rules = append(rules, fmt.Sprintf("%s . iifname @%s accept", field, f.set(sources)), fmt.Sprintf("%s %s counter drop", field, subnet))
		}
	}
	t.sets[links] = set{"iifname", linkElements}
	t.chains["check-source"] = chain{knftables.PreroutingHook, "-2", rules}
	return t
}
