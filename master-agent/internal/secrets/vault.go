package secrets

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// CopyVault has every master hold every secret, so that any one can be lost.
func (h *Holder) CopyVault(ctx context.Context, p *phase.Pass) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	for _, ref := range p.View.SecretRefs() {
		if _, err := h.Unit.Vault.Fetch(ctx, p, ref); err != nil {
			return err
		}
	}
	return h.Unit.Vault.Prune(p)
}

// MayRead gives a worker only what it pulls images with, and the key of Ceph's node user.
func MayRead(l ledger.Ledger, g ledger.Grant, ref spec.SecretRef) bool {
	if g.Role == catalog.Master {
		return g.Removal != ledger.Evicted
	}
	needed := slices.Contains(l.Spec.NodeRefs(g.Unit.App()), ref) || l.Storage != nil && ref == l.Storage.Node.Key
	return g.Role.IsNode() && g.Removal != ledger.Evicted && needed
}

// SupplyVault gives a node one secret. Its refusals are not final, since another master's ledger may be newer.
func (h *Holder) SupplyVault(w http.ResponseWriter, r *http.Request, c agent.Caller) error {
	ref := spec.SecretRef(r.PathValue("ref"))
	if !MayRead(h.Unit.Replica.Ledger(), c.Grant, ref) {
		return errors.New("the caller is not entitled to that secret")
	}
	value, held := h.Unit.Vault.Get(ref)
	if !held {
		return errors.New(string(h.Unit.Name) + " lacks it")
	}
	return json.NewEncoder(w).Encode(value)
}

// SupplySecretKey lets an operator tell whether a value is the one that the spec names.
func (h *Holder) SupplySecretKey(context.Context, agent.Caller, struct{}) (spec.SecretKey, error) {
	keys, err := h.Keys()
	if err != nil {
		return nil, err
	}
	return keys.SecretKey(), nil
}
