package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// Version orders ledgers.
type Version struct {
	Epoch    uint64 `json:"epoch"`
	Revision uint64 `json:"revision"`
}

// Compare is negative when v is older than other, and positive when newer.
func (v Version) Compare(other Version) int {
	return cmp.Or(cmp.Compare(v.Epoch, other.Epoch), cmp.Compare(v.Revision, other.Revision))
}

// Ledger is all that was decided about a model: its spec, who belongs to it,
// and who no longer does. It is one document, so that one compare-and-swap
// commits a change and no reader sees half of it.
type Ledger struct {
	APIVersion string    `json:"apiVersion"`
	Model      string    `json:"model"`
	Version    Version   `json:"version"`
	Spec       spec.Spec `json:"spec"`
	// Founder is the key of the one unit that may found the cluster.
	Founder Key `json:"founder"`
	// Cluster is set by the founding. Only a restore changes it.
	Cluster Identity `json:"cluster,omitzero"`
	// CAHash is the SHA-256 of the trusted Kubernetes CA certificates, as PEM. It is empty while that is only the cluster's first CA.
	CAHash string `json:"caHash,omitempty"`
	Keys   Keys   `json:"keys,omitzero"`
	// Juju is set if Juju is the front end. It then numbers the units, and each
	// unit asks for its own removal.
	Juju bool `json:"juju,omitempty"`
	// Operators are the keys of the front ends that may see and change the model.
	Operators []Key   `json:"operators"`
	Access    Access  `json:"access,omitzero"`
	Grants    []Grant `json:"grants"`
	// Revoked names the units that were removed last, oldest first.
	Revoked   []Revocation `json:"revoked,omitempty"`
	Forgotten Forgotten    `json:"forgotten,omitzero"`
	Storage   *Storage     `json:"storage,omitempty"`
	// Fences are in the order of their making.
	Fences  []Fence `json:"fences,omitempty"`
	Rollout Rollout `json:"rollout"`
	// Held has the options that Juju has for an application and the spec does not:
	// they wait for the apply action.
	Held map[string]spec.Application `json:"held,omitempty"`
	// HeldPayload is the ID of the masters' resource, while that waits too.
	HeldPayload string         `json:"heldPayload,omitempty"`
	Former      []FormerSecret `json:"former,omitempty"`
	// FromBundle names the options whose values the last bundle set. An
	// application is missing if it was deployed before Coven kept this list.
	FromBundle OptionNames `json:"fromBundle,omitempty"`
	// NextUnit holds each application's lowest number that was never given out.
	NextUnit    map[string]int `json:"nextUnit"`
	NextMachine int            `json:"nextMachine"`
	// Reserved has the latest reservations, so that one that is sent again takes no more numbers.
	Reserved []Reserved `json:"reserved,omitempty"`
	// Opening is the deploy or the restore that began the epoch. No master commits those, so the history takes it from here.
	Opening Event `json:"opening,omitzero"`
	// Unknown names what a newer Coven put in the signed ledger, and this value lacks or cannot check.
	Unknown []string `json:"-"`
}

// Founded reports whether the cluster exists.
func (l Ledger) Founded() bool { return l.Cluster != Identity{} }

// MayFound is true of one master, and only until the cluster exists.
func (l Ledger) MayFound(g Grant) bool { return l.Founder == g.Key && !l.Founded() }

// Command words a command of the model's front end, for a message.
func (l Ledger) Command(words string) string {
	if l.Juju {
		return "juju " + words
	}
	return suggest.Command(l.Model, words)
}

// Warnings lists what deserves attention in the model as a whole.
func (l Ledger) Warnings() (lines []string) {
	if masters := l.Select(func(g Grant) bool { return g.Role == catalog.Master && g.Alive() }); len(masters) == 2 {
		lines = append(lines, "two masters tolerate no failure, since etcd needs both; add a third with: "+l.Command("add-unit "+l.Spec.MasterApp()))
	}
	// A unit that still exists shows the halt in its own blocked status, so the model warns only once that unit is removed.
	if h, halted := l.Halted(); halted && l.IsRevoked(h.Unit) {
		lines = append(lines, HaltAdvice(l, h))
	}
	if len(l.Held) > 0 {
		lines = append(lines, fmt.Sprintf("Juju has options for %s that are not applied; see the %s and %s actions",
			strings.Join(slices.Sorted(maps.Keys(l.Held)), ", "), catalog.ActPlan, catalog.ActApply))
	}
	if l.HeldPayload != "" {
		lines = append(lines, fmt.Sprintf("the upgrade to payload %.12s is held; see the %s and %s actions", l.HeldPayload, catalog.ActPlan, catalog.ActApply))
	}
	return lines
}

// Enrolment is what a front end learnt from a unit that is to join.
type Enrolment struct {
	Unit    Unit       `json:"unit"`
	Key     Key        `json:"key"`
	Machine string     `json:"machine"`
	Address netip.Addr `json:"address"`
	// Node is the Kubernetes node's name, for roles that are nodes.
	Node string `json:"node,omitempty"`
}

// Removal is how a unit is being removed. It is empty while no removal is under way.
type Removal string

// A departing unit keeps its grant until the cluster has let go of it.
const (
	Leaving Removal = "leaving"
	// Evicted is Leaving without a drain, for a machine that is dead.
	Evicted Removal = "evicted"
)

// Grant binds a key to a place in the cluster.
type Grant struct {
	Enrolment
	Role catalog.Role `json:"role"`
	// Subnet is a node's share of the IPv4 pod ranges, and Subnet6 of the IPv6 ones if the cluster has any.
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	Subnet6 netip.Prefix `json:"subnet6,omitzero"`
	// Since is the ledger that first held the grant.
	Since   Version `json:"since"`
	Removal Removal `json:"life,omitempty"`
	// Drained is set once a leaving node is empty. Its removal can then no longer be called off.
	Drained bool `json:"drained,omitempty"`
}

// Alive reports whether the unit belongs to its model and is not being removed. It is
// false for the zero Grant, which a lookup returns for a unit that has no grant.
func (g Grant) Alive() bool { return g.Unit != "" && g.Removal == "" }

// Subnets lists the node's pod subnets, the IPv4 one first.
func (g Grant) Subnets() []netip.Prefix {
	return slices.DeleteFunc([]netip.Prefix{g.Subnet, g.Subnet6}, func(p netip.Prefix) bool { return !p.IsValid() })
}

// Gossip is where the unit's agent gossips.
func (g Grant) Gossip() netip.AddrPort {
	return netip.AddrPortFrom(g.Address, catalog.ForRole(g.Role).Ports.Gossip)
}

// API is where the unit's agent takes direct calls.
func (g Grant) API() netip.AddrPort {
	return netip.AddrPortFrom(g.Address, catalog.ForRole(g.Role).Ports.API)
}

// APIServer is where a master serves the Kubernetes API.
func (g Grant) APIServer() netip.AddrPort {
	return netip.AddrPortFrom(g.Address, catalog.APIServerPort)
}

// Revocation remembers a unit that was removed.
type Revocation struct {
	Unit    Unit   `json:"unit"`
	Key     Key    `json:"key"`
	Machine string `json:"machine"`
	Node    string `json:"node,omitempty"`
}

// Grant returns the unit's grant.
func (l Ledger) Grant(unit Unit) (Grant, bool) {
	i, ok := indexOf(l, unit)
	if !ok {
		return Grant{}, false
	}
	return l.Grants[i], true
}

func indexOf(l Ledger, unit Unit) (int, bool) {
	i, ok := slices.BinarySearchFunc(l.Grants, unit, func(g Grant, u Unit) int { return g.Unit.Compare(u) })
	return i, ok && l.Grants[i].Unit == unit
}

// Find is Grant for a name that an operator gave, with an error that helps.
func (l Ledger) Find(unit Unit) (Grant, error) {
	if g, ok := l.Grant(unit); ok {
		return g, nil
	}
	if l.IsRevoked(unit) {
		return Grant{}, fmt.Errorf("unit %s was removed", unit)
	}
	var names []string
	for _, g := range l.Grants {
		names = append(names, string(g.Unit))
	}
	return Grant{}, fmt.Errorf("model %s has no unit %s; %s", l.Model, unit, suggest.Hint(string(unit), names))
}

// Application returns the application of a name that an operator gave.
func (l Ledger) Application(name string) (spec.Application, error) {
	app, ok := l.Spec.Applications[name]
	if !ok {
		names := slices.Sorted(maps.Keys(l.Spec.Applications))
		return app, fmt.Errorf("model %s has no application %q; %s", l.Model, name, suggest.Hint(name, names))
	}
	return app, nil
}

// IsAlive reports whether the unit has a grant and is not being removed.
func (l Ledger) IsAlive(unit Unit) bool {
	g, _ := l.Grant(unit)
	return g.Alive()
}

// IsRevoked reports whether the unit was removed.
func (l Ledger) IsRevoked(unit Unit) bool {
	_, granted := l.Grant(unit)
	return isListedAsRevoked(l, unit) || !granted && unit.Number() >= 0 && unit.Number() < l.Forgotten.Below[unit.App()]
}

// Holder returns the grant that names the key.
func (l Ledger) Holder(key Key) (Grant, bool) {
	i := slices.IndexFunc(l.Grants, func(g Grant) bool { return g.Key == key })
	if i < 0 {
		return Grant{}, false
	}
	return l.Grants[i], true
}

// NodeNamed returns the grant of the Kubernetes node of that name.
func (l Ledger) NodeNamed(name string) (Grant, bool) {
	if i := slices.IndexFunc(l.Grants, func(g Grant) bool { return g.Node == name }); i >= 0 && name != "" {
		return l.Grants[i], true
	}
	return Grant{}, false
}

// Masters lists the masters' grants, departing ones included.
func (l Ledger) Masters() []Grant {
	return l.Select(func(g Grant) bool { return g.Role == catalog.Master })
}

// Nodes lists the grants of masters and workers.
func (l Ledger) Nodes() []Grant { return l.Select(func(g Grant) bool { return g.Role.IsNode() }) }

// Select lists the grants that match, in the order of their units.
func (l Ledger) Select(match func(Grant) bool) []Grant {
	var grants []Grant
	for _, g := range l.Grants {
		if match(g) {
			grants = append(grants, g)
		}
	}
	return grants
}
