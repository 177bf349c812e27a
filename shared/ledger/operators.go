package ledger

import (
	"errors"
	"fmt"
	"slices"
)

// OperatorChange gives a front end's key the right to operate the model, or takes it away.
type OperatorChange struct {
	Add    Key `json:"add,omitzero"`
	Remove Key `json:"remove,omitzero"`
}

// ChangeOperators returns the ledger with the change. It is safe to repeat.
func ChangeOperators(l Ledger, c OperatorChange) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		if n.Juju {
			return errors.New("this model is operated by Juju, which would undo what another front end did; share the Juju model instead")
		}
		if g, held := n.Holder(c.Add); held {
			return fmt.Errorf("that is the key of %s; an operator needs a key of their own", g.Unit)
		}
		n.Operators = slices.DeleteFunc(slices.Clone(n.Operators), func(k Key) bool { return k == c.Remove })
		if c.Add != (Key{}) && !slices.Contains(n.Operators, c.Add) {
			n.Operators = append(n.Operators, c.Add)
		}
		if len(n.Operators) == 0 {
			return errors.New("cannot remove the last operator; have another take over first")
		}
		return nil
	})
}
