package master

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// copySecrets has every master hold every secret, so that any one can be lost.
func (m *master) copySecrets(ctx context.Context, p *phase.Pass) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	for _, ref := range p.View.SecretRefs() {
		if _, err := m.Secret(ctx, p, ref); err != nil {
			return err
		}
	}
	return m.ForgetSecrets(p)
}

// checkSecrets keeps a ledger from naming a new secret that no master has.
func (m *master) checkSecrets(old, next ledger.Ledger) error {
	for _, ref := range next.SecretRefs() {
		if _, held := m.Held(ref); !held && !slices.Contains(old.SecretRefs(), ref) {
			return errors.New("the value of a secret option did not come with it")
		}
	}
	return nil
}

// mayRead gives a worker only what it pulls images with, and the key of Ceph's node user.
func mayRead(l ledger.Ledger, g ledger.Grant, ref spec.SecretRef) bool {
	if g.Role == catalog.Master {
		return g.Removal != ledger.Evicted
	}
	needed := slices.Contains(l.Spec.NodeRefs(g.Unit.App()), ref) || l.Storage != nil && ref == l.Storage.Node.Key
	return g.Role.IsNode() && g.Removal != ledger.Evicted && needed
}

// supplyVault never refuses for good: another master's ledger may be newer.
func (m *master) supplyVault(w http.ResponseWriter, r *http.Request, c agent.Caller) error {
	ref := spec.SecretRef(r.PathValue("ref"))
	if !mayRead(m.Store.Ledger(), c.Grant, ref) {
		return errors.New("the caller is not entitled to that secret")
	}
	value, held := m.Held(ref)
	if !held {
		return errors.New(string(m.Name) + " lacks it")
	}
	return json.NewEncoder(w).Encode(value)
}

func (held *powers) secretKey() spec.SecretKey { return spec.NewSecretKey(held.ModelSeed) }

// supplySecretKey lets an operator tell whether a value is the one that the spec names.
func (m *master) supplySecretKey(context.Context, agent.Caller, struct{}) (spec.SecretKey, error) {
	held, err := m.held()
	if err != nil {
		return nil, err
	}
	return held.secretKey(), nil
}

// planKeyed plans a proposal as it would be committed.
func (m *master) planKeyed(ctx context.Context, c agent.Caller, p ledger.Proposal) (api.Plan, error) {
	held, err := m.held()
	if err != nil {
		return api.Plan{}, err
	}
	return m.plan(ctx, c, ledger.KeySecrets(m.Store.Ledger(), p, held.secretKey()))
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
