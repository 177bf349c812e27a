package master

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/relation"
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
func (m *master) checkSecrets(old, next relation.Ledger) error {
	for _, ref := range next.SecretRefs() {
		if _, held := m.Held(ref); !held && !slices.Contains(old.SecretRefs(), ref) {
			return errors.New("the value of a secret option did not come with it")
		}
	}
	return nil
}

// mayRead gives a worker only what it pulls images with, and the key of Ceph's node user.
func mayRead(l relation.Ledger, g relation.Grant, ref spec.SecretRef) bool {
	if g.Role == catalog.Master {
		return g.Life != relation.Evicted
	}
	needed := slices.Contains(l.Spec.NodeRefs(g.Unit.App()), ref) || l.Storage != nil && ref == l.Storage.Node.Key
	return g.Role.IsNode() && g.Life != relation.Evicted && needed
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
