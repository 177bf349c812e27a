package commit

import (
	"context"
	"fmt"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// History returns the last revisions of the spec, each with its changes.
func (pl *Planner) History(ctx context.Context, _ agent.Caller, _ struct{}) (api.History, error) {
	l := pl.Unit.Replica.Ledger()
	keys, own, err := pl.Secrets.OwnEtcd()
	if err == nil {
		err = own.Remember(ctx, l.Spec)
	}
	var revisions []ledger.Revision
	if err == nil {
		revisions, err = own.History(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot read the history: %w", pl.Unit.Name, err)
	}
	// Old revisions name their secrets as the ledger does, so that the change from plain digests to keyed ones is no difference.
	name := l.SecretNamer(keys.SecretKey())
	history := make(api.History, len(revisions))
	for i, r := range revisions {
		r.Spec = r.Spec.MapRefs(name)
		if history[i].Revision = r; i > 0 {
			history[i].Changes = r.Spec.Diff(history[i-1].Spec)
		}
	}
	return history, nil
}
