package netpol

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/knftables"
)

// TableName is the name of both tables of a ruleset.
const TableName = "coven-policy"

// TableFamilies has the family of each of them.
var TableFamilies = []knftables.Family{knftables.InetFamily, knftables.BridgeFamily}

// Ruleset is what a node has in nftables: a table that judges connections, and one that pins pods to their addresses.
type Ruleset struct{ tables map[knftables.Family]table }

type table struct {
	chains map[string]chain
	sets   map[string]set
}

func newTable() table { return table{map[string]chain{}, map[string]set{}} }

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
	addressLinks setKind = "%s saddr . iifname"
	verdictMap   setKind = "%s daddr : verdict"
)

func (k setKind) of(f family) string { return fmt.Sprintf(string(k), f) }

type set struct {
	typeOf   string
	elements []element
}

// element has a key of an address, of a second part, or of both. value is the verdict in a map.
type element struct {
	address       netip.Addr
	second, value string
}

// Replace adds to a transaction what puts the ruleset in place of whatever the tables hold.
func (r Ruleset) Replace(tx *knftables.Transaction) {
	DropTables(tx)
	for _, f := range TableFamilies {
		tx.Add(&knftables.Table{Family: f, Name: TableName})
	}
	for _, d := range Directions {
		tx.Add(&knftables.Counter{Family: knftables.InetFamily, Table: TableName, Name: Counter(d)})
	}
	r.Update(tx, Ruleset{})
}

// DropTables adds to a transaction what deletes the tables, even if there are none.
func DropTables(tx *knftables.Transaction) {
	for _, f := range TableFamilies {
		tx.Add(&knftables.Table{Family: f, Name: TableName})
		tx.Delete(&knftables.Table{Family: f, Name: TableName})
	}
}

// Update adds to a transaction what turns an older ruleset into this one. That is nothing if they are the same.
func (r Ruleset) Update(tx *knftables.Transaction, old Ruleset) {
	for _, f := range TableFamilies {
		r.tables[f].update(tx, f, old.tables[f])
	}
}

func (t table) update(tx *knftables.Transaction, f knftables.Family, old table) {
	for _, name := range missing(t.sets, old.sets) {
		tx.Add(t.sets[name].object(f, name))
	}
	for _, name := range missing(t.chains, old.chains) {
		tx.Add(t.chains[name].object(f, name))
	}
	for _, name := range slices.Sorted(maps.Keys(t.chains)) {
		before, existed := old.chains[name]
		if rules := t.chains[name].rules; !slices.Equal(rules, before.rules) {
			if existed {
				tx.Flush(before.object(f, name))
			}
			for _, rule := range rules {
				tx.Add(&knftables.Rule{Family: f, Table: TableName, Chain: name, Rule: rule})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.sets)) {
		if now, before := t.sets[name].elements, old.sets[name].elements; !slices.Equal(now, before) {
			for _, e := range without(before, now) {
				tx.Delete(e.object(f, name))
			}
			for _, e := range without(now, before) {
				tx.Add(e.object(f, name))
			}
		}
	}
	// A chain or a set can go only when no rule names it.
	unused := missing(old.chains, t.chains)
	for _, name := range unused {
		tx.Flush(old.chains[name].object(f, name))
	}
	for _, name := range unused {
		tx.Delete(old.chains[name].object(f, name))
	}
	for _, name := range missing(old.sets, t.sets) {
		tx.Delete(old.sets[name].object(f, name))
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

func without(a, b []element) []element { return slices.DeleteFunc(slices.Clone(a), sets.New(b...).Has) }

func (c chain) object(f knftables.Family, name string) knftables.Object {
	o := &knftables.Chain{Family: f, Table: TableName, Name: name}
	if c.hook != "" {
		o.Type, o.Hook, o.Priority = new(knftables.FilterType), &c.hook, new(knftables.FilterPriority+c.priority)
	}
	return o
}

func (s set) object(f knftables.Family, name string) knftables.Object {
	if strings.Contains(s.typeOf, " : ") {
		return &knftables.Map{Family: f, Table: TableName, Name: name, TypeOf: s.typeOf}
	}
	return &knftables.Set{Family: f, Table: TableName, Name: name, TypeOf: s.typeOf}
}

func (e element) object(f knftables.Family, set string) knftables.Object {
	o := &knftables.Element{Family: f, Table: TableName, Set: set}
	if e.address.IsValid() {
		o.Key = append(o.Key, e.address.String())
	}
	if e.second != "" {
		o.Key = append(o.Key, e.second)
	}
	if e.value != "" {
		o.Set, o.Map, o.Value = "", set, []string{e.value}
	}
	return o
}
