package ledger

import (
	"errors"
	"fmt"
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// ErrStays stops the removal of a unit that was called off meanwhile.
var ErrStays = errors.New("its removal was called off")

// FinishDrain returns the ledger in which a unit's removal can no longer be
// called off. The masters commit it before any step that cannot be undone.
func FinishDrain(l Ledger, unit Unit) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		i, ok := n.index(unit)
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
	i, _ := l.index(unit)
	l.Grants[i].Removal = ""
	return nil
}

// removeApplication keeps the application's unit numbers, which are never reused.
func removeApplication(l *Ledger, name string) error {
	if l.Spec.Applications[name].Role == catalog.Master {
		return fmt.Errorf("cannot remove %s: it runs the control plane; destroy the model instead", name)
	}
	if l.hasUnits(name) {
		return fmt.Errorf("cannot remove %s: it still has units; remove them first", name)
	}
	delete(l.Spec.Applications, name)
	l.Spec.Relations = slices.DeleteFunc(l.Spec.Relations, func(r spec.Relation) bool { return r.Provider == name || r.Requirer == name })
	return nil
}
