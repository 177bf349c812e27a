// Package kubeconfig gives the operator an administrator's kubeconfig, or one for a user.
package kubeconfig

import (
	"context"
	"fmt"
	"time"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
)

const (
	credentialFile = "admin.json"
	kubeconfigFile = "kubeconfig"
)

// credential returns the operator's certificate. Its key is made here, and the
// masters see only the public half.
func credential(ctx context.Context, m *model.Model) (pki.Credential, error) {
	old, err := host.LoadCache[pki.Credential](m.Path(credentialFile))
	if err != nil {
		return old, err
	}
	cert, err := pki.Parse(old.Certificate)
	works := err == nil && time.Now().Before(cert.NotAfter)
	// Another operator may have rotated the authority since the folder last looked. Observing also logs in
	// to the masters for the balancer, whose own ssh-agent may be gone.
	o, err := m.Observe(ctx)
	if err != nil {
		return old, err
	}
	// A certificate for another name, such as the one that all operators once shared, may be shut out at any time.
	self, _ := ledger.OperatorWith(m.Ledger(), m.Operator())
	// While two authorities are trusted, it may be from the one that is about to be retired.
	settled := o.View.TrustsCA(old.CA) && o.View.Keys.Now.Keys[catalog.KubernetesCA].Both == nil
	if works && settled && cert.Subject.CommonName == self.Identity() && !pki.RenewalDue(cert, time.Now()) {
		return old, nil
	}
	fresh, err := m.Client.Signer(o.View).NewCredential(ctx, api.Admin)
	switch {
	case err == nil:
		return fresh, host.Save(m.Path(credentialFile), fresh)
	case works:
		return old, nil
	}
	return old, fmt.Errorf("cannot get a certificate for the cluster: %w", err)
}

// Admin returns an administrator's kubeconfig. Its server is the
// api-endpoint or api-vip option if one is set, and else the balancer on this host.
func Admin(ctx context.Context, m *model.Model) ([]byte, error) {
	c, err := credential(ctx, m)
	if err != nil {
		return nil, err
	}
	return forThisHost(ctx, m, c)
}

func forThisHost(ctx context.Context, m *model.Model, c pki.Credential) ([]byte, error) {
	if endpoint := m.Ledger().Spec.Cluster().SharedEndpoint(); endpoint.Host != "" {
		return c.Kubeconfig(m.Name, endpoint.String())
	}
	return viaBalancer(ctx, m, c)
}

func viaBalancer(ctx context.Context, m *model.Model, c pki.Credential) ([]byte, error) {
	address, err := m.Balancer.Start(ctx, m.Store.View().APIServers(), c.CA)
	if err != nil {
		return nil, err
	}
	return c.KubeconfigVia(m.Name, address.String())
}

// Update brings the folder's kubeconfig and its balancer up to the cluster's authorities, if it has them.
func Update(ctx context.Context, m *model.Model) (err error) {
	if host.Exists(m.Path(kubeconfigFile)) {
		_, err = Write(ctx, m)
	}
	return err
}

// Write writes a kubeconfig for use on this host into the model's folder.
func Write(ctx context.Context, m *model.Model) (string, error) {
	c, err := credential(ctx, m)
	if err != nil {
		return "", err
	}
	data, err := viaBalancer(ctx, m, c)
	if err != nil {
		return "", err
	}
	file := host.Secret(m.Path(kubeconfigFile), data)
	if !file.Matches() {
		err = file.Write()
	}
	return file.Path, err
}
