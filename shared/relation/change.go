package relation

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// Proposal is a change that a front end asks of the masters.
type Proposal struct {
	Configure *Configuration `json:"configure,omitempty"`
	Reserve   *Reservation   `json:"reserve,omitempty"`
	Admit     []Enrolment    `json:"admit,omitempty"`
	Depart    *Departure     `json:"depart,omitempty"`
	Move      *Move          `json:"move,omitempty"`
	Relate    *spec.Relation `json:"relate,omitempty"`
	Unrelate  *spec.Relation `json:"unrelate,omitempty"`
	Load      *spec.Image    `json:"load,omitempty"`
	// Clear says that the machine of a removed unit holds no Ceph mount.
	Clear Unit `json:"clear,omitempty"`
	// Secrets are the values of Configure's secret options.
	Secrets spec.Secrets `json:"secrets,omitempty"`
}

// Configuration gives an application all its options, and adds it if it is new.
type Configuration struct {
	App string `json:"app"`
	spec.Application
}

// Reservation takes unit and machine numbers, which are then never given again.
type Reservation struct {
	App      string `json:"app"`
	Units    int    `json:"units"`
	Machines int    `json:"machines"`
}

// Departure starts the removal of units.
type Departure struct {
	Units []Unit `json:"units"`
	Force bool   `json:"force,omitempty"`
}

// Move gives a unit's grant a new address.
type Move struct {
	Unit    Unit       `json:"unit"`
	Address netip.Addr `json:"address"`
}

// NewLedger makes a model's first ledger. The first master among the units is
// the founder.
func NewLedger(model string, s spec.Spec, operator Key, units []Enrolment, machines int) (Ledger, error) {
	return first(Ledger{Model: model, Spec: s, Operators: []Key{operator}, NextMachine: machines}, units)
}

// NewJujuLedger makes the first ledger of a model that Juju operates. It has no
// operator's key: the masters' charms propose through their own agents.
func NewJujuLedger(model string, s spec.Spec, founder Enrolment) (Ledger, error) {
	return first(Ledger{Model: model, Spec: s, Juju: true}, []Enrolment{founder})
}

func first(l Ledger, units []Enrolment) (Ledger, error) {
	l.APIVersion, l.Version, l.Spec.Revision, l.NextUnit = APIVersion, Version{Epoch: 1, Revision: 1}, 1, map[string]int{}
	if err := errors.Join(l.Spec.Validate(), l.Spec.CheckSealed()); err != nil {
		return Ledger{}, err
	}
	for _, e := range units {
		l.NextUnit[e.Unit.App()] = max(l.NextUnit[e.Unit.App()], e.Unit.Number()+1)
		if err := l.admit(e); err != nil {
			return Ledger{}, err
		}
	}
	masters := l.Masters()
	if len(masters) == 0 {
		return Ledger{}, errors.New("a model needs a master")
	}
	l.Founder = masters[0].Key
	return l, nil
}

// next returns the ledger after edit, at the next revision. If edit changes
// nothing the revision stays, so a proposal is safe to repeat.
func (l Ledger) next(edit func(*Ledger) error) (Ledger, error) {
	n := l
	n.Version.Revision++
	n.Grants, n.Revoked, n.NextUnit = slices.Clone(l.Grants), slices.Clone(l.Revoked), maps.Clone(l.NextUnit)
	n.Spec.Relations, n.Spec.Images = slices.Clone(l.Spec.Relations), slices.Clone(l.Spec.Images)
	n.Spec.Applications, n.Fences = maps.Clone(l.Spec.Applications), slices.Clone(l.Fences)
	if err := edit(&n); err != nil {
		return l, err
	}
	if !reflect.DeepEqual(n.Spec, l.Spec) {
		n.Spec = n.Spec.Complete()
		n.Spec.Revision++
		if err := n.Spec.Validate(); err != nil {
			return l, err
		}
		if err := errors.Join(n.Spec.CheckChange(l.Spec), n.Spec.CheckSealed()); err != nil {
			return l, err
		}
		return n, nil
	}
	same := n
	same.Version = l.Version
	if reflect.DeepEqual(same, l) {
		return l, nil
	}
	return n, nil
}

// Found returns the ledger that records the cluster's founding.
func (l Ledger) Found(cluster Identity) (Ledger, error) {
	return l.next(func(n *Ledger) error {
		if n.Founded() {
			return errors.New("the cluster is already founded")
		}
		n.Cluster = cluster
		return nil
	})
}

// Revoke returns the ledger without a unit's grant.
func (l Ledger) Revoke(unit Unit) (Ledger, error) {
	return l.next(func(n *Ledger) error {
		if i, ok := n.index(unit); ok {
			g := n.Grants[i]
			n.Revoked = append(n.Revoked, Revocation{Unit: unit, Key: g.Key, Machine: g.Machine, Node: g.Node})
			n.Grants = slices.Delete(n.Grants, i, i+1)
		}
		return nil
	})
}

// Apply returns the ledger with the proposal carried out, or why it is refused.
func (l Ledger) Apply(p Proposal) (Ledger, error) {
	return l.next(func(n *Ledger) error {
		var errs []error
		if p.Configure != nil {
			errs = append(errs, n.configure(*p.Configure))
		}
		if p.Reserve != nil {
			errs = append(errs, n.reserve(*p.Reserve))
		}
		for _, e := range p.Admit {
			errs = append(errs, n.admit(e))
		}
		if p.Depart != nil {
			errs = append(errs, n.depart(*p.Depart))
		}
		if p.Move != nil {
			errs = append(errs, n.move(*p.Move))
		}
		if p.Relate != nil && !slices.Contains(n.Spec.Relations, *p.Relate) {
			n.Spec.Relations = append(n.Spec.Relations, *p.Relate)
		}
		if p.Unrelate != nil {
			n.Spec.Relations = slices.DeleteFunc(n.Spec.Relations, func(r spec.Relation) bool { return r == *p.Unrelate })
		}
		if p.Load != nil {
			n.load(*p.Load)
		}
		if p.Clear != "" {
			errs = append(errs, n.clear(p.Clear))
		}
		return errors.Join(errs...)
	})
}

func (l *Ledger) configure(c Configuration) error {
	for _, g := range l.Grants {
		if g.Unit.App() == c.App && g.Role != c.Role {
			return fmt.Errorf("the cluster still has %s, which is a %s; give the application another name", g.Unit, g.Role)
		}
	}
	// Defaults are applied to both sides, so that an option which is new to Coven is no change.
	if !reflect.DeepEqual(l.Spec.Applications[c.App].Complete(), c.Complete()) {
		l.Spec.Applications[c.App] = c.Application
	}
	return nil
}

func (l *Ledger) reserve(r Reservation) error {
	app, err := l.Application(r.App)
	if err != nil {
		return err
	}
	if r.Units < 1 || r.Machines < 0 || r.Machines > r.Units || r.Units > spec.MaxUnits-len(l.Grants) {
		return fmt.Errorf("cannot add %d units to %d: a model holds at most %d", r.Units, len(l.Grants), spec.MaxUnits)
	}
	if c := l.Spec.Cluster(); app.Role.IsNode() && len(l.Nodes())+r.Units > c.MaxNodes() {
		return fmt.Errorf("cannot add %d nodes to %d: %s %s has room for %d", r.Units, len(l.Nodes()), catalog.OptPodCIDR, c.PodRange, c.MaxNodes())
	}
	if app.Role == catalog.Ceph && (r.Units > 1 || l.hasUnits(r.App)) {
		return errOneCeph
	}
	l.NextUnit[r.App] += r.Units
	l.NextMachine += r.Machines
	return nil
}

func (l *Ledger) admit(e Enrolment) error {
	app, err := l.Application(e.Unit.App())
	if err != nil {
		return err
	}
	g := Grant{Enrolment: e, Role: app.Role, Since: l.Version}
	// Kubernetes takes only lower-case node names, and host names may be mixed.
	g.Node = strings.ToLower(g.Node)
	if !g.Role.IsNode() {
		g.Node = ""
	}
	at, exists := l.index(e.Unit)
	if exists && l.Grants[at].Enrolment == g.Enrolment {
		return nil
	}
	if err := l.checkNewcomer(g, exists); err != nil {
		return fmt.Errorf("cannot admit %s: %w", e.Unit, err)
	}
	if g.Role.IsNode() {
		if g.Subnet, err = l.freeSubnet(); err != nil {
			return fmt.Errorf("cannot admit %s: %w", e.Unit, err)
		}
	}
	l.Grants = slices.Insert(l.Grants, at, g)
	return nil
}

func (l *Ledger) checkNewcomer(g Grant, exists bool) error {
	if _, err := ParseUnit(string(g.Unit)); err != nil {
		return err
	}
	holder, held := l.Holder(g.Key)
	switch {
	case exists || l.IsRevoked(g.Unit):
		return errors.New("the name was given to another key, and is never reused; add a new unit")
	case !l.Juju && g.Unit.Number() >= l.NextUnit[g.Unit.App()]:
		return errors.New("its number was not reserved")
	case len(l.Grants) >= spec.MaxUnits:
		return fmt.Errorf("a model holds at most %d units", spec.MaxUnits)
	case g.Role == catalog.Ceph && l.hasUnits(g.Unit.App()):
		return errOneCeph
	case held:
		return fmt.Errorf("it has the key of %s, so its machine is a copy; use a machine that holds nothing of Coven's", holder.Unit)
	case slices.ContainsFunc(l.Revoked, func(r Revocation) bool { return r.Key == g.Key }):
		return errors.New("it has the key of a removed unit; uninstall the agent, which forgets the key")
	case g.Key == Key{} || slices.Contains(l.Operators, g.Key):
		return errors.New("it has no key of its own")
	case g.Role.IsNode() && len(content.IsDNS1123Subdomain(g.Node)) > 0:
		return fmt.Errorf("host name %q cannot name a node; use letters, digits, '-' and '.'", g.Node)
	case g.Role.IsNode() && l.namesAPIServer(g.Node):
		return fmt.Errorf("host name %q is a name of the API server, and a node gets a certificate for its name; give the machine another", g.Node)
	}
	return l.CheckPlace(g)
}

func (l *Ledger) namesAPIServer(name string) bool {
	c := l.Spec.Cluster()
	_, parent, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"localhost", "kubernetes", c.APIEndpoint.Host}, name) || strings.HasPrefix(name, "kubernetes.default") ||
		slices.Contains(c.ExtraSANs, name) || slices.Contains(c.ExtraSANs, "*."+parent)
}

// CheckPlace refuses a grant whose address or node name clashes with another's.
func (l Ledger) CheckPlace(g Grant) error {
	if !g.Address.Is4() || g.Address.IsUnspecified() || g.Address.IsMulticast() {
		return fmt.Errorf("%s is not a machine's IPv4 address", g.Address)
	}
	for _, other := range l.Grants {
		switch {
		case other.Unit == g.Unit:
		case other.Address == g.Address && (other.Role == g.Role || other.Role.IsNode() && g.Role.IsNode()):
			return fmt.Errorf("%s is at %s already, and a machine holds one node and one e2e unit at most; use another machine", other.Unit, g.Address)
		case g.Node != "" && other.Node == g.Node:
			return fmt.Errorf("%s has the node name %s already; give the machine another host name", other.Unit, g.Node)
		}
	}
	return nil
}

func (l *Ledger) freeSubnet() (netip.Prefix, error) {
	used := map[netip.Prefix]bool{}
	for _, g := range l.Grants {
		used[g.Subnet] = true
	}
	c := l.Spec.Cluster()
	// The search starts after the subnets of removed nodes, so that a subnet
	// rests for as long as it can before another node gets it.
	start := len(l.Nodes())
	for _, r := range l.Revoked {
		if r.Node != "" {
			start++
		}
	}
	base := c.PodRange.Addr().As4()
	for i := range c.MaxNodes() {
		n := (start + i) % c.MaxNodes()
		addr := netip.AddrFrom4([4]byte{base[0], base[1] + byte(n>>8), base[2] + byte(n), 0})
		if subnet := netip.PrefixFrom(addr, catalog.NodeSubnetBits); !used[subnet] {
			return subnet, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("%s %s has room for %d nodes, and is full", catalog.OptPodCIDR, c.PodRange, c.MaxNodes())
}

func (l *Ledger) depart(d Departure) error {
	for _, unit := range d.Units {
		if l.IsRevoked(unit) {
			continue
		}
		if _, err := l.Find(unit); err != nil {
			return err
		}
		if l.Storage != nil && l.Storage.Provider == unit && !d.Force {
			return fmt.Errorf("cannot remove %s: it holds the cluster's volumes; delete them and remove its relation first, or pass --force to lose them", unit)
		}
		i, _ := l.index(unit)
		if d.Force {
			l.Grants[i].Life = Evicted
		} else if l.Grants[i].Life == Alive {
			l.Grants[i].Life = Leaving
		}
	}
	if !slices.ContainsFunc(l.Masters(), func(g Grant) bool { return g.Life == Alive }) {
		if l.Juju {
			return errors.New("cannot remove the last master that has joined: it holds the cluster's data, and admits no other now; save what you need, and then remove all the applications")
		}
		return errors.New("cannot remove the last master: it holds the cluster's data; add another master first, or destroy the model")
	}
	return nil
}

func (l *Ledger) move(m Move) error {
	g, err := l.Find(m.Unit)
	if err != nil {
		return err
	}
	if g.Role == catalog.Master {
		return fmt.Errorf("cannot move %s: a master's address is its name in etcd; add a new master and remove this one", m.Unit)
	}
	g.Address = m.Address
	if err := l.CheckPlace(g); err != nil {
		return fmt.Errorf("cannot move %s: %w", m.Unit, err)
	}
	i, _ := l.index(m.Unit)
	l.Grants[i] = g
	return nil
}

// load puts the archive last, where its names win, and forgets archives that
// have no name left.
func (l *Ledger) load(image spec.Image) {
	var images []spec.Image
	for _, old := range l.Spec.Images {
		old.Names = slices.DeleteFunc(slices.Clone(old.Names), func(name string) bool { return slices.Contains(image.Names, name) })
		if len(old.Names) > 0 {
			images = append(images, old)
		}
	}
	l.Spec.Images = append(images, image)
}
