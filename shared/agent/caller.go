package agent

import (
	"context"
	"net/http"
	"slices"
	"time"

	"coven/shared/ledger"
	"coven/shared/waiting"
)

// callKey is the key of a call in its context.
type callKey struct{}

type call struct {
	caller Caller
	// by is the caller's name in logs and in the history.
	by string
}

// CallerOf returns who made the call that ctx belongs to. It is zero for the agent's own work.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callKey{}).(call)
	return c.caller
}

// StampOf names who is behind ctx, with the present time.
func StampOf(ctx context.Context) ledger.Stamp {
	stamp := ledger.Stamp{By: ledger.ByCoven, Time: time.Now().UTC().Truncate(time.Second)}
	if c, called := ctx.Value(callKey{}).(call); called {
		stamp.By = c.by
	}
	return stamp
}

func nameOf(l ledger.Ledger, c Caller) string {
	switch o, _ := ledger.OperatorWith(l, c.OperatorKey); {
	case !c.Operator:
		return string(c.Unit + c.Removed)
	case c.OperatorKey != ledger.Key{}:
		return o.Name
	case l.Juju:
		return ledger.ByJuju
	}
	return ledger.ByRoot
}

// handle answers an admitted call. It cuts an operator's call short once they are removed.
func (s *server) handle(w http.ResponseWriter, r *http.Request, c Caller, route Route) error {
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), callKey{}, call{c, nameOf(s.replica.Ledger(), c)}))
	watched := make(chan struct{})
	defer func() { cancel(); <-watched }()
	go func() {
		defer close(watched)
		for c.OperatorKey != (ledger.Key{}) && waiting.Sleep(ctx, time.Second) {
			if !slices.Contains(s.replica.Ledger().Operators, c.OperatorKey) {
				cancel()
			}
		}
	}()
	return route.Handle(w, r.WithContext(ctx), c)
}

func removedOperator(l ledger.Ledger, key ledger.Key) (ledger.RemovedPerson, bool) {
	for _, r := range slices.Backward(l.Access.Removed) {
		if r.Key == key && key != (ledger.Key{}) {
			return r, true
		}
	}
	return ledger.RemovedPerson{}, false
}
