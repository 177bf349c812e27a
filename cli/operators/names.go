package operators

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

func change(ctx context.Context, m *model.Model, c ledger.OperatorChange) error {
	_, err := m.Commit(ctx, func(master api.Peer) (ledger.Signed, error) {
		handover, err := m.Client.ChangeOperators(ctx, master, c)
		return handover.Ledger, err
	})
	return err
}

// Remove shuts out the operator who has that name or key.
func Remove(ctx context.Context, m *model.Model, nameOrKey string) (o ledger.Operator, err error) {
	all := ledger.NamedOperators(m.Ledger())
	i := slices.IndexFunc(all, func(o ledger.Operator) bool { return o.Name == nameOrKey || o.Key.String() == nameOrKey })
	if i < 0 {
		return o, fmt.Errorf("%.60q is no operator's key or name; see: %s", nameOrKey, m.Command("operators"))
	}
	if all[i].Key == m.Operator() {
		return o, errors.New("that is this folder's own key; have another operator remove it")
	}
	return all[i], change(ctx, m, ledger.OperatorChange{Remove: all[i].Key})
}

// Rename gives the folder's own operator a name.
func Rename(ctx context.Context, m *model.Model, name string) error {
	return change(ctx, m, ledger.OperatorChange{Rename: m.Operator(), Name: name})
}

// Introduce names a new operator. With no name given it takes that of this computer's user, with a number if another has it.
func Introduce(ctx context.Context, m *model.Model, name string) error {
	if name == "" {
		name = model.OperatorName()
		for n, base := 2, name; slices.ContainsFunc(ledger.NamedOperators(m.Ledger()), func(o ledger.Operator) bool { return o.Name == name }); n++ {
			name = fmt.Sprintf("%.35s-%d", base, n)
		}
	}
	return Rename(ctx, m, name)
}

// Entry is an operator as the list shows them.
type Entry struct {
	Key  ledger.Key `json:"key"`
	Name string     `json:"name"`
	// Identity is their name in Kubernetes, and so in the audit log.
	Identity   string       `json:"identity"`
	Added      ledger.Stamp `json:"added,omitzero"`
	Removed    ledger.Stamp `json:"removed,omitzero"`
	LastChange *Change      `json:"lastChange,omitempty"`
}

// Change is something that an operator did.
type Change struct {
	Time time.Time `json:"time"`
	What string    `json:"what"`
}

// List returns the operators, each with their last change in the history. Those who were removed come last.
func List(l ledger.Ledger, history api.History, withRemoved bool) (list []Entry) {
	for _, o := range ledger.NamedOperators(l) {
		list = append(list, Entry{Key: o.Key, Name: o.Name, Identity: o.Identity(), Added: o.Added})
	}
	for _, r := range l.Access.Removed {
		if withRemoved && r.Key != (ledger.Key{}) {
			list = append(list, Entry{Key: r.Key, Name: r.Name, Identity: r.Identity, Removed: r.Removed})
		}
	}
	for _, item := range history.Timeline() {
		for i, e := range list {
			// Another operator may have had the name before, or have it since.
			if item.By == e.Name && !item.Time.Before(e.Added.Time) && (e.Removed.Time.IsZero() || !item.Time.After(e.Removed.Time)) {
				list[i].LastChange = &Change{item.Time, strings.Join(item.Changes, "; ")}
			}
		}
	}
	return list
}
