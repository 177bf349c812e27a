package ledger

import (
	"errors"
	"fmt"
	"slices"

	"coven/shared/catalog"
)

// Operator is a person who may see and change the model, and is an administrator of Kubernetes.
type Operator struct {
	Key  Key    `json:"key"`
	Name string `json:"name"`
	// Serial is zero for an operator that an earlier Coven admitted.
	Serial uint64 `json:"serial"`
	Added  Stamp  `json:"added,omitzero"`
}

// Identity is the operator's name in Kubernetes.
func (o Operator) Identity() string { return identity("operator", o.Name, o.Serial) }

// Unnamed reports whether the operator is still called after their key.
func (o Operator) Unnamed() bool { return o.Name == defaultName(o.Key) }

func defaultName(key Key) string { return fmt.Sprintf("operator-%x", key[:4]) }

// NamedOperators lists the operators, oldest first. One who was given no name is called after their key.
func NamedOperators(l Ledger) []Operator {
	operators := make([]Operator, len(l.Operators))
	for i, key := range l.Operators {
		operators[i], _ = OperatorWith(l, key)
	}
	return operators
}

// OperatorWith returns the operator who has the key.
func OperatorWith(l Ledger, key Key) (Operator, bool) {
	if !slices.Contains(l.Operators, key) {
		return Operator{}, false
	}
	if i := slices.IndexFunc(l.Access.Operators, func(o Operator) bool { return o.Key == key }); i >= 0 {
		return l.Access.Operators[i], true
	}
	return Operator{Key: key, Name: defaultName(key)}, true
}

// WithFirstOperator returns a model's first ledger with a name for the operator who deploys it.
func WithFirstOperator(l Ledger, name string, at Stamp) (Ledger, error) {
	l.Opening.Stamp = at
	err := nameOperator(&l, l.Operators[0], name, at)
	return l, err
}

// OperatorChange gives a front end's key the right to operate the model, or takes it away.
type OperatorChange struct {
	Add    Key `json:"add,omitzero"`
	Remove Key `json:"remove,omitzero"`
	// Rename is an operator who gets Name. That ends the certificates which they have, even if the name stays.
	Rename Key    `json:"rename,omitzero"`
	Name   string `json:"name,omitempty"`
}

// ChangeOperators returns the ledger with the change. It is safe to repeat.
func ChangeOperators(l Ledger, c OperatorChange, at Stamp) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		if n.Juju {
			return errors.New("this model is operated by Juju, which would undo what another front end did; share the Juju model instead")
		}
		if g, held := n.Holder(c.Add); held {
			return fmt.Errorf("that is the key of %s; an operator needs a key of their own", g.Unit)
		}
		if o, ok := OperatorWith(*n, c.Remove); ok {
			n.Operators = slices.DeleteFunc(slices.Clone(n.Operators), func(k Key) bool { return k == o.Key })
			n.Access.Operators = withoutKey(n.Access.Operators, o.Key)
			// They may hold a certificate of the shared identity too.
			n.Access.removeShared(at)
			n.Access.noteRemoval(RemovedPerson{Name: o.Name, Identity: o.Identity(), Key: o.Key, Removed: at})
		}
		if err := addOperator(n, c.Add, at); err != nil {
			return err
		}
		if len(n.Operators) == 0 {
			return errors.New("cannot remove the last operator; have another take over first")
		}
		if c.Rename == (Key{}) {
			return nil
		}
		o, ok := OperatorWith(*n, c.Rename)
		if !ok {
			return fmt.Errorf("%s is no operator's key", c.Rename)
		}
		return nameOperator(n, o.Key, c.Name, o.Added)
	})
}

func addOperator(l *Ledger, key Key, at Stamp) error {
	if key == (Key{}) || slices.Contains(l.Operators, key) {
		return nil
	}
	if len(l.Operators) >= maxPeople {
		return fmt.Errorf("a model holds at most %d operators; remove some", maxPeople)
	}
	l.Operators = append(slices.Clone(l.Operators), key)
	return nameOperator(l, key, defaultName(key), at)
}

// CheckOperatorName refuses what cannot be an operator's name.
func CheckOperatorName(name string) error {
	if name == ByCoven || name == ByJuju || name == ByRoot {
		return fmt.Errorf("in the history, %s stands for changes that no operator made; choose another name", name)
	}
	return catalog.CheckPersonName(name)
}

func nameOperator(l *Ledger, key Key, name string, added Stamp) error {
	if err := CheckOperatorName(name); err != nil {
		return err
	}
	if slices.ContainsFunc(NamedOperators(*l), func(o Operator) bool { return o.Name == name && o.Key != key }) {
		return fmt.Errorf("another operator is called %s; choose another name", name)
	}
	l.Access.Operators = append(withoutKey(l.Access.Operators, key), Operator{Key: key, Name: name, Serial: l.Access.takeSerial(), Added: added})
	return nil
}

func withoutKey(operators []Operator, key Key) []Operator {
	return slices.DeleteFunc(slices.Clone(operators), func(o Operator) bool { return o.Key == key })
}
