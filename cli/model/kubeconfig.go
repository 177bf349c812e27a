package model

import (
	"context"
	"fmt"
	"time"

	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/pki"
)

const (
	credentialFile = "admin.json"
	kubeconfigFile = "kubeconfig"
)

// credential returns the operator's certificate. Its key is made here, and the
// masters see only the public half.
func (m *Model) credential(ctx context.Context) (pki.Credential, error) {
	old, err := host.LoadCache[pki.Credential](m.path(credentialFile))
	if err != nil {
		return old, err
	}
	cert, err := pki.Parse(old.Certificate)
	works := err == nil && time.Now().Before(cert.NotAfter)
	if works && !pki.Due(cert, time.Now()) {
		return old, nil
	}
	o, err := m.Observe(ctx)
	if err != nil {
		return old, err
	}
	fresh, err := m.client.Signer(o.View).NewCredential(ctx, api.Admin)
	switch {
	case err == nil:
		return fresh, host.Save(m.path(credentialFile), fresh)
	case works:
		return old, nil
	}
	return old, fmt.Errorf("cannot get a certificate for the cluster: %w", err)
}

// Kubeconfig returns an administrator's kubeconfig. Its server is the
// api-endpoint option if that is set, and else the balancer on this host.
func (m *Model) Kubeconfig(ctx context.Context) ([]byte, error) {
	endpoint := m.Ledger().Spec.Cluster().APIEndpoint
	if endpoint.Host == "" {
		return m.balancedKubeconfig(ctx)
	}
	c, err := m.credential(ctx)
	if err != nil {
		return nil, err
	}
	return c.Kubeconfig(m.Name, endpoint.String())
}

func (m *Model) balancedKubeconfig(ctx context.Context) ([]byte, error) {
	c, err := m.credential(ctx)
	if err != nil {
		return nil, err
	}
	// The balancer shares the connections that this opens, and its own ssh-agent may be gone by now.
	if m.Machines.Provider.Traits().Tunnel != nil {
		if _, err := m.Observe(ctx); err != nil {
			return nil, err
		}
	}
	address, err := m.Balancer.Start(ctx, m.Store.View().APIServers(), c.CA)
	if err != nil {
		return nil, err
	}
	return c.KubeconfigVia(m.Name, address.String())
}

// KubeconfigPath writes a kubeconfig for use on this host into the model's folder.
func (m *Model) KubeconfigPath(ctx context.Context) (string, error) {
	data, err := m.balancedKubeconfig(ctx)
	if err != nil {
		return "", err
	}
	file := host.Secret(m.path(kubeconfigFile), data)
	if !file.Matches() {
		err = file.Write()
	}
	return file.Path, err
}
