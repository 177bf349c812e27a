package secrets

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"coven/master-agent/internal/authority"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Sign certifies a caller's key, under the name that its grant entitles it to.
func (h *Holder) Sign(ctx context.Context, c agent.Caller, r api.CertificateRequest) (api.Certificate, error) {
	keys, err := h.Founded()
	if err != nil {
		return api.Certificate{}, err
	}
	var subject authority.Subject
	l := h.Unit.Replica.Ledger()
	life := l.Spec.CertificateLife()
	if c.Operator {
		subject, life, err = authority.ForOperator(l, c.OperatorKey, r)
	} else {
		subject, err = authority.For(l, c.Grant, r.Purpose)
	}
	if err != nil {
		return api.Certificate{}, api.Errorf(http.StatusForbidden, "%v", err)
	}
	cert, err := keys.Authority().Kubernetes.Sign(subject, r.PublicKey, life)
	if err != nil {
		return cert, api.Errorf(http.StatusBadRequest, "%v", err)
	}
	h.Unit.Log.Info("sign a certificate", "purpose", r.Purpose, "user", subject.User, "by", agent.StampOf(ctx).By)
	return cert, nil
}

// SignOwn is Sign for this master's own kubelet.
func (h *Holder) SignOwn(ctx context.Context, r api.CertificateRequest) (api.Certificate, error) {
	return h.Sign(ctx, agent.Caller{Grant: h.Unit.Replica.Grant()}, r)
}

// SupplyKeys gives another master the cluster's keys.
func (h *Holder) SupplyKeys(_ context.Context, c agent.Caller, _ struct{}) (api.Secrets, error) {
	keys, err := h.Founded()
	if err != nil {
		return api.Secrets{}, err
	}
	h.Unit.Log.Info("supply the cluster's secrets", "unit", c.Unit)
	return keys.Ring.Founding, nil
}

// CopyVault has every master hold every secret, so that any one can be lost.
func (h *Holder) CopyVault(ctx context.Context, p *phase.Pass) error {
	view, vault := p.View, h.Unit.Vault
	lacking := slices.DeleteFunc(view.SecretRefs(), func(ref spec.SecretRef) bool { return vault.Size(ref) > 0 })
	switch {
	case len(lacking) == 0:
		h.copying.Reset()
		return vault.Prune(p)
	case p.ByHand:
		_, err := vault.FetchAll(ctx, p, lacking...)
		return err
	}
	// One at a time, so that each has the job's whole time. One that is lost must not keep the others from being copied.
	outcome := h.copying.Poll(ctx, h.Unit.Jobs, p, fmt.Sprint(lacking), 0, func(ctx context.Context) (_ struct{}, err error) {
		for _, ref := range lacking {
			if err = vault.Download(ctx, view, ref); err == nil {
				break
			}
		}
		return struct{}{}, err
	})
	return cmp.Or(outcome.Err, phase.Busy("copying secret options from another master"))
}

// MayRead gives a worker only what it pulls images with, and the key of Ceph's node user. Every unit gets the gossip keys.
func MayRead(l ledger.Ledger, g ledger.Grant, ref spec.SecretRef) bool {
	if g.Role == catalog.Master {
		return g.Removal != ledger.Evicted
	}
	if slices.Contains(l.Keys.InUse(catalog.GossipKey), ref) {
		return g.Removal != ledger.Evicted
	}
	needed := slices.Contains(l.Spec.NodeRefs(g.Unit.App()), ref) || l.Storage != nil && ref == l.Storage.Node.Key
	return g.Role.IsNode() && g.Removal != ledger.Evicted && needed
}

// SupplyVault gives a unit one secret. Its refusals are not final, since another master's ledger may be newer.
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
