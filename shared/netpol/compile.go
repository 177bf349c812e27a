package netpol

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/knftables"
)

// linearLimit is how many ports, or sets of pods for one port, a chain tries one after another. More are merged into
// one lookup. Fewer are not, since a set that stands alone is shared by all chains that name its selector.
const linearLimit = 8

const accept = "accept"

// Compile returns the rules that enforce a cluster's policies on one node.
//
// A map leads from each pod's address to the chain of its class. That chain matches ports, and jumps to chains that
// match peers by sets of addresses. Chains and sets are named for what they say, and only elements hold pods'
// addresses, so a pod's change touches only its own elements.
//
// The node judges both ends of each connection that one of its pods has. The other end's node may not have heard
// yet that an address here has a new holder, and would give it the rights of the last one.
func Compile(c Cluster, n Node) Ruleset {
	b := builder{index: newIndex(c), table: newTable()}
	for _, subnet := range n.Subnets {
		b.families = append(b.families, familyOf(subnet.Addr()))
	}
	isolated := false
	for _, d := range Directions {
		var elements []element
		verdicts := map[*class]string{nil: accept}
		for i, class := range b.classes(d) {
			address := c.Endpoints[i].Address
			local := n.Has(address)
			if class == nil && !local {
				continue
			}
			if verdicts[class] == "" {
				verdicts[class] = "goto " + b.classChain(d, class)
			}
			isolated = isolated || local && class != nil
			elements = append(elements, element{address: address, value: verdicts[class]})
		}
		b.addSets(string(d), verdictMap, elements)
	}
	var own []element
	for _, e := range c.Endpoints {
		if n.Has(e.Address) {
			own = append(own, element{address: e.Address, second: e.Address.String()})
		}
	}
	b.addSets(selfSet, addressPairs, own)
	maps.Copy(b.chains, baseChains(n, isolated))
	return Ruleset{map[knftables.Family]table{knftables.InetFamily: b.table, knftables.BridgeFamily: pinSources(c.Endpoints, n)}}
}

// builder adds each chain and set to a table when it is first needed.
type builder struct {
	*index
	table
	families []family
}

func (b builder) classChain(d Direction, c *class) string {
	allowed := c.allowed(d)
	var rules []string
	singles := map[string][]port{}
	for _, p := range slices.SortedFunc(maps.Keys(allowed), comparePorts) {
		protocol, verdict := strings.ToLower(string(p.protocol)), b.verdict(d, allowed[p])
		switch {
		case p == port{}:
			rules = append(rules, verdict)
		case p.name != "":
			name := b.namedPortSets(p)
			for _, f := range b.families {
				rules = append(rules, fmt.Sprintf("%s daddr . %s dport @%s %s", f, protocol, f.set(name), verdict))
			}
		case p.first == 0:
			rules = append(rules, fmt.Sprintf("meta l4proto %s %s", protocol, verdict))
		case p.first < p.last:
			rules = append(rules, fmt.Sprintf("%s dport %d-%d %s", protocol, p.first, p.last, verdict))
		default:
			singles[protocol] = append(singles[protocol], p)
		}
	}
	for _, protocol := range slices.Sorted(maps.Keys(singles)) {
		var each, entries []string
		for _, p := range singles[protocol] {
			verdict := b.verdict(d, allowed[p])
			each = append(each, fmt.Sprintf("%s dport %d %s", protocol, p.first, verdict))
			entries = append(entries, fmt.Sprintf("%d : %s", p.first, verdict))
		}
		if len(each) > linearLimit {
			each = []string{fmt.Sprintf("%s dport vmap { %s }", protocol, strings.Join(entries, ", "))}
		}
		rules = append(rules, each...)
	}
	return b.addChain(string(d), append(rules, deny(d)))
}

func comparePorts(a, b port) int {
	return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.first, b.first), cmp.Compare(a.last, b.last), cmp.Compare(a.name, b.name))
}

// verdict accepts the peers, and lets other packets go on to the next rule.
func (b builder) verdict(d Direction, p peers) string {
	if p.anyone {
		return accept
	}
	field := "saddr"
	if d == Egress {
		field = "daddr"
	}
	slices.SortFunc(p.selectors, func(a, b selector) int { return cmp.Compare(a.key, b.key) })
	selectors := slices.CompactFunc(slices.Clone(p.selectors), func(a, b selector) bool { return a.key == b.key })
	perSet := 1
	if len(selectors) > linearLimit {
		perSet = len(selectors)
	}
	var rules []string
	for group := range slices.Chunk(selectors, perSet) {
		name := b.podSets(group)
		for _, f := range b.families {
			rules = append(rules, fmt.Sprintf("%s %s @%s accept", f, field, f.set(name)))
		}
	}
	return "jump " + b.addChain("peers", append(rules, blockRules(field, p.blocks)...))
}

func blockRules(field string, blocks []block) []string {
	var rules []string
	whole := map[family][]netip.Prefix{}
	for _, b := range blocks {
		if f := familyOf(b.cidr.Addr()); len(b.except) == 0 {
			whole[f] = append(whole[f], b.cidr)
		} else {
			rules = append(rules, fmt.Sprintf("%[1]s %[2]s %[3]s %[1]s %[2]s != %[4]s accept", f, field, b.cidr, prefixSet(b.except)))
		}
	}
	for f, prefixes := range whole {
		rules = append(rules, fmt.Sprintf("%s %s %s accept", f, field, prefixSet(prefixes)))
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

// prefixSet leaves out each prefix that is inside another, since the ranges of a set may not overlap.
func prefixSet(prefixes []netip.Prefix) string {
	var last netip.Prefix
	var outermost []string
	for _, p := range slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare) {
		if !last.Overlaps(p) {
			last, outermost = p, append(outermost, p.String())
		}
	}
	return "{ " + strings.Join(outermost, ", ") + " }"
}

// podSets adds the sets of the pods that any of the selectors picks, and returns their name.
func (b builder) podSets(selectors []selector) string {
	var keys []string
	for _, s := range selectors {
		keys = append(keys, s.key)
	}
	name := digestName("pods", keys)
	if b.hasSets(name) {
		return name
	}
	var found []int
	for _, s := range selectors {
		found = append(found, b.find(s)...)
	}
	slices.Sort(found)
	var elements []element
	for _, i := range slices.Compact(found) {
		elements = append(elements, element{address: b.Endpoints[i].Address})
	}
	b.addSets(name, addresses, elements)
	return name
}

// namedPortSets adds the sets of each pod's number for a named port, and returns their name.
func (b builder) namedPortSets(p port) string {
	name := digestName("ports", []string{string(p.protocol), p.name})
	if b.hasSets(name) {
		return name
	}
	var elements []element
	for _, e := range b.Endpoints {
		for _, named := range e.Pod.ports {
			if named.name == p.name && named.protocol == p.protocol {
				elements = append(elements, element{address: e.Address, second: fmt.Sprint(named.number)})
			}
		}
	}
	b.addSets(name, addressPorts, elements)
	return name
}

func (b builder) hasSets(name string) bool {
	_, has := b.sets[b.families[0].set(name)]
	return has
}

// addSets adds one set for each of the node's families.
func (b builder) addSets(name string, kind setKind, elements []element) {
	for _, f := range b.families {
		own := slices.DeleteFunc(slices.Clone(elements), func(e element) bool { return familyOf(e.address) != f })
		b.sets[f.set(name)] = set{kind.of(f), own}
	}
}

func (b builder) addChain(kind string, rules []string) string {
	name := digestName(kind, rules)
	b.chains[name] = chain{rules: rules}
	return name
}

// digestName also keeps users' text, such as labels, out of nft's input.
func digestName(kind string, content []string) string {
	digest := sha256.Sum256([]byte(strings.Join(content, "\n")))
	return fmt.Sprintf("%s-%x", kind, digest[:12])
}
