package master

import (
	"context"
	"errors"
	"slices"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// checkSecrets keeps a ledger from naming a new secret that no master has.
func (m *master) checkSecrets(old, next ledger.Ledger) error {
	for _, ref := range next.SecretRefs() {
		if _, held := m.Held(ref); !held && !slices.Contains(old.SecretRefs(), ref) {
			return errors.New("the value of a secret option did not come with it")
		}
	}
	return nil
}

// planKeyed plans a proposal as it would be committed.
func (m *master) planKeyed(ctx context.Context, c agent.Caller, p ledger.Proposal) (api.Plan, error) {
	keys, err := m.secrets.Keys()
	if err != nil {
		return api.Plan{}, err
	}
	return m.plan(ctx, c, ledger.KeySecrets(m.Store.Ledger(), p, keys.SecretKey()))
}

// keyedHistory names the secrets of old revisions as the ledger does now. The change
// from plain references to keyed ones is then no difference between two revisions.
func (m *master) keyedHistory(ctx context.Context, c agent.Caller, _ struct{}) (api.History, error) {
	history, err := m.history(ctx, c, struct{}{})
	name := m.Store.Ledger().SecretNamer(m.SecretKey())
	for i := range history {
		if history[i].Spec = history[i].Spec.MapRefs(name); i > 0 {
			history[i].Changes = history[i].Spec.Diff(history[i-1].Spec)
		}
	}
	return history, err
}
