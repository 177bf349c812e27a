package netpol

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/knftables"
)

// The nftables table that holds a ruleset.
const (
	TableFamily = knftables.InetFamily
	TableName   = "coven-policy"
)

// Ruleset is the content of the table.
type Ruleset struct {
	chains map[string]chain
	sets   map[string]set
}

type chain struct {
	// hook and priority are set for a base chain. The priority is relative to that of a firewall.
	hook     knftables.BaseChainHook
	priority knftables.BaseChainPriority
	rules    []string
}

// family is an address family, as nft calls it.
type family string

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return "ip"
	}
	return "ip6"
}

// set names the family's own one of a pair of sets.
func (f family) set(name string) string { return name + "-" + string(f) }

// setKind is a set's type, with a place for its family. It is given by "typeof": if nft 1.1.2
// or newer makes a set by "type", every older nft on the machine crashes on it.
type setKind string

const (
	addresses    setKind = "%s daddr"
	addressPairs setKind = "%[1]s saddr . %[1]s daddr"
	addressPorts setKind = "%s daddr . tcp dport"
	verdictMap   setKind = "%s daddr : verdict"
)

type set struct {
	kind     setKind
	family   family
	elements []element
}

type element struct {
	address netip.Addr
	// second is the rest of the key, if that has two parts. value is the verdict in a map.
	second, value string
}

// Replace adds to a transaction what puts the ruleset in place of whatever the table holds.
func (r Ruleset) Replace(tx *knftables.Transaction) {
	DropTable(tx)
	tx.Add(&knftables.Table{})
	for _, d := range Directions {
		tx.Add(&knftables.Counter{Name: Counter(d)})
	}
	r.Update(tx, Ruleset{})
}

// DropTable adds to a transaction what deletes the table, even if there is none.
func DropTable(tx *knftables.Transaction) {
	tx.Add(&knftables.Table{})
	tx.Delete(&knftables.Table{})
}

// Update adds to a transaction what turns an older ruleset into this one. That is nothing if they are the same.
func (r Ruleset) Update(tx *knftables.Transaction, old Ruleset) {
	for _, name := range missing(r.sets, old.sets) {
		tx.Add(r.sets[name].object(name))
	}
	for _, name := range missing(r.chains, old.chains) {
		tx.Add(r.chains[name].object(name))
	}
	for _, name := range slices.Sorted(maps.Keys(r.chains)) {
		before, existed := old.chains[name]
		if rules := r.chains[name].rules; !slices.Equal(rules, before.rules) {
			if existed {
				tx.Flush(&knftables.Chain{Name: name})
			}
			for _, rule := range rules {
				tx.Add(&knftables.Rule{Chain: name, Rule: rule})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.sets)) {
		if s, before := r.sets[name], old.sets[name].elements; !slices.Equal(s.elements, before) {
			for _, e := range without(before, s.elements) {
				tx.Delete(e.object(name))
			}
			for _, e := range without(s.elements, before) {
				tx.Add(e.object(name))
			}
		}
	}
	// A chain or a set can go only when no rule names it.
	unused := missing(old.chains, r.chains)
	for _, name := range unused {
		tx.Flush(&knftables.Chain{Name: name})
	}
	for _, name := range unused {
		tx.Delete(&knftables.Chain{Name: name})
	}
	for _, name := range missing(old.sets, r.sets) {
		tx.Delete(old.sets[name].object(name))
	}
}

// missing lists in order the keys of a that b lacks.
func missing[V any](a, b map[string]V) (names []string) {
	for name := range a {
		if _, has := b[name]; !has {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func without(a, b []element) []element {
	drop := sets.New(b...)
	return slices.DeleteFunc(slices.Clone(a), drop.Has)
}

func (c chain) object(name string) knftables.Object {
	if c.hook == "" {
		return &knftables.Chain{Name: name}
	}
	return &knftables.Chain{Name: name, Type: new(knftables.FilterType), Hook: &c.hook, Priority: new(knftables.FilterPriority + c.priority)}
}

func (s set) object(name string) knftables.Object {
	typeOf := fmt.Sprintf(string(s.kind), s.family)
	if s.kind == verdictMap {
		return &knftables.Map{Name: name, TypeOf: typeOf}
	}
	return &knftables.Set{Name: name, TypeOf: typeOf}
}

func (e element) object(set string) knftables.Object {
	key := []string{e.address.String()}
	if e.second != "" {
		key = append(key, e.second)
	}
	if e.value != "" {
		return &knftables.Element{Map: set, Key: key, Value: []string{e.value}}
	}
	return &knftables.Element{Set: set, Key: key}
}
