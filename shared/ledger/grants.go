package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func admit(l *Ledger, e Enrolment) error {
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
	at, exists := indexOf(*l, e.Unit)
	if exists && l.Grants[at].Enrolment == g.Enrolment {
		return nil
	}
	if err := checkNewcomer(l, g, exists); err != nil {
		return fmt.Errorf("cannot admit %s: %w", e.Unit, err)
	}
	if g.Role.IsNode() {
		if err = giveSubnets(*l, &g); err != nil {
			return fmt.Errorf("cannot admit %s: %w", e.Unit, err)
		}
	}
	l.Grants = slices.Insert(l.Grants, at, g)
	return nil
}

func checkNewcomer(l *Ledger, g Grant, exists bool) error {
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
	case g.Role == catalog.Ceph && hasUnits(*l, g.Unit.App()):
		return errOneCeph
	case held:
		return fmt.Errorf("it has the key of %s, so its machine is a copy; use a machine that holds nothing of Coven's", holder.Unit)
	case slices.ContainsFunc(l.Revoked, func(r Revocation) bool { return r.Key == g.Key }):
		return errors.New("it has the key of a removed unit; uninstall the agent, which forgets the key")
	case g.Key == Key{} || slices.Contains(l.Operators, g.Key):
		return errors.New("it has no key of its own")
	case g.Role.IsNode() && len(content.IsDNS1123Subdomain(g.Node)) > 0:
		return fmt.Errorf("host name %q cannot name a node; use letters, digits, '-' and '.'", g.Node)
	case g.Role.IsNode() && namesAPIServer(l, g.Node):
		return fmt.Errorf("host name %q is a name of the API server, and a node gets a certificate for its name; give the machine another", g.Node)
	}
	return CheckPlace(*l, g)
}

func namesAPIServer(l *Ledger, name string) bool {
	c := l.Spec.Cluster()
	_, parent, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"localhost", "kubernetes", c.APIEndpoint.Host}, name) || strings.HasPrefix(name, "kubernetes.default") ||
		slices.Contains(c.ExtraSANs, name) || slices.Contains(c.ExtraSANs, "*."+parent)
}

// CheckPlace refuses a grant whose address or node name clashes with another's.
func CheckPlace(l Ledger, g Grant) error {
	if !g.Address.Is4() || g.Address.IsUnspecified() || g.Address.IsMulticast() {
		return fmt.Errorf("%s is not a machine's IPv4 address", g.Address)
	}
	if option, virtual := l.Spec.VirtualAddresses().OptionWith(g.Address); virtual {
		return fmt.Errorf("its address %s is set aside by the masters' option %s; give the machine another, or change that option", g.Address, option)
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

func depart(l *Ledger, d Departure) error {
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
		i, _ := indexOf(*l, unit)
		if d.Force {
			l.Grants[i].Removal = Evicted
		} else if l.Grants[i].Alive() {
			l.Grants[i].Removal = Leaving
		}
	}
	if !slices.ContainsFunc(l.Masters(), func(g Grant) bool { return g.Alive() }) {
		if l.Juju {
			return errors.New("cannot remove the last master that has joined: it holds the cluster's data, and admits no other now; save what you need, and then remove all the applications")
		}
		return errors.New("cannot remove the last master: it holds the cluster's data; add another master first, or destroy the model")
	}
	return nil
}

func move(l *Ledger, m Move) error {
	g, err := l.Find(m.Unit)
	if err != nil {
		return err
	}
	if g.Role == catalog.Master {
		return fmt.Errorf("cannot move %s: a master's address is its name in etcd; add a new master and remove this one", m.Unit)
	}
	g.Address = m.Address
	if err := CheckPlace(*l, g); err != nil {
		return fmt.Errorf("cannot move %s: %w", m.Unit, err)
	}
	i, _ := indexOf(*l, m.Unit)
	l.Grants[i] = g
	return nil
}

// ErrStays stops the removal of a unit that was called off meanwhile.
var ErrStays = errors.New("its removal was called off")

// FinishDrain returns the ledger in which a unit's removal can no longer be
// called off. The masters commit it before any step that cannot be undone.
func FinishDrain(l Ledger, unit Unit) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		i, ok := indexOf(*n, unit)
		if !ok || n.Grants[i].Alive() {
			return ErrStays
		}
		n.Grants[i].Drained = true
		return nil
	})
}

func callOffRemoval(l *Ledger, unit Unit) error {
	g, err := l.Find(unit)
	if err != nil || g.Alive() {
		return err
	}
	if l.Juju {
		return fmt.Errorf("cannot call off the removal of %s: Juju has let go of the unit; add a new one", unit)
	}
	if g.Removal == Evicted || g.Drained || !g.Role.IsNode() {
		return fmt.Errorf("cannot call off the removal of %s: it has no drain left to wait for; let it finish, and then run: %s", unit, l.Command("add-unit "+unit.App()))
	}
	i, _ := indexOf(*l, unit)
	l.Grants[i].Removal = ""
	return nil
}

// removeApplication keeps the application's unit numbers, which are never reused.
func removeApplication(l *Ledger, name string) error {
	if l.Spec.Applications[name].Role == catalog.Master {
		return fmt.Errorf("cannot remove %s: it runs the control plane; destroy the model instead", name)
	}
	if hasUnits(*l, name) {
		return fmt.Errorf("cannot remove %s: it still has units; remove them first", name)
	}
	delete(l.Spec.Applications, name)
	l.Spec.Relations = slices.DeleteFunc(l.Spec.Relations, func(r spec.Relation) bool { return r.Provider == name || r.Requirer == name })
	return nil
}
