package secrets

import (
	"context"
	"fmt"
	"net/http"

	"coven/master-agent/internal/authority"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
)

// Sign certifies a caller's key, under the name that its grant entitles it to.
func (h *Holder) Sign(_ context.Context, c agent.Caller, r api.CertificateRequest) (api.Certificate, error) {
	keys, err := h.Founded()
	if err != nil {
		return api.Certificate{}, err
	}
	subject, life := authority.Operator(), authority.Life
	if !c.Operator {
		life = h.Unit.Replica.Ledger().Spec.CertificateLife()
		subject, err = authority.For(h.Unit.Replica.Ledger(), c.Grant, r.Purpose)
	} else if r.Purpose != api.Admin {
		err = fmt.Errorf("an operator is not entitled to a certificate for %.40q", r.Purpose)
	}
	if err != nil {
		return api.Certificate{}, api.Errorf(http.StatusForbidden, "%v", err)
	}
	cert, err := keys.Authority.Kubernetes.Sign(subject, r.PublicKey, life)
	if err != nil {
		return cert, api.Errorf(http.StatusBadRequest, "%v", err)
	}
	h.Unit.Log.Info("sign a certificate", "purpose", r.Purpose, "user", subject.User)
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
	return keys.Authority.Secrets, nil
}

// GetKubeconfig is the action that writes an administrator's kubeconfig. It returns a path, since results are logged and a key must not be.
func (h *Holder) GetKubeconfig(context.Context, catalog.Args, func(string)) (api.Results, error) {
	keys, err := h.Founded()
	if err != nil {
		return nil, err
	}
	credential, err := keys.Authority.Kubernetes.Credential(authority.Operator(), authority.Life)
	if err != nil {
		return nil, err
	}
	l := h.Unit.Replica.Ledger()
	server := h.Unit.Replica.Grant().APIServer().String()
	if endpoint := l.Spec.Cluster().APIEndpoint; endpoint.Host != "" {
		server = endpoint.String()
	}
	data, err := credential.Kubeconfig(l.Model, server)
	if err != nil {
		return nil, err
	}
	file := host.Secret(h.Unit.Path("kubeconfig"), data)
	return api.Results{"path": file.Path, "server": "https://" + server}, file.Write()
}
