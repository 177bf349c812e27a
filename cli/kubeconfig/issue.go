package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"time"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/pki"
)

// Request describes a kubeconfig. The zero value is the operator's own, for this host.
type Request struct {
	User   string
	TTL    time.Duration
	Server catalog.HostPort
}

// Issue returns a kubeconfig. Its key is made here, and kept only if it is the operator's usual one.
func Issue(ctx context.Context, m *model.Model, r Request, out progress.Reporter) ([]byte, error) {
	if r == (Request{}) {
		return Admin(ctx, m)
	}
	o, err := m.ObserveLive(ctx)
	if err != nil {
		return nil, err
	}
	request := api.CertificateRequest{Purpose: api.Admin, TTL: r.TTL}
	if r.User != "" {
		request.Purpose, request.User = api.User, r.User
		if _, err := o.View.Access.User(r.User); err != nil {
			return nil, err
		}
	}
	c, err := m.Client.Signer(o.View).Certify(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("cannot get a certificate for the cluster: %w", err)
	}
	cert, err := pki.Parse(c.Certificate)
	if err != nil {
		return nil, err
	}
	out.Note(fmt.Sprintf("This kubeconfig is for %s, and expires at %s.", cert.Subject.CommonName, cert.NotAfter.Local().Format(time.DateTime)))
	if r.Server.Host != "" {
		return c.KubeconfigVia(m.Name, r.Server.String())
	}
	if r.User == "" || o.View.Spec.Cluster().SharedEndpoint().Host != "" {
		return forThisHost(ctx, m, c)
	}
	for _, g := range o.View.Masters() {
		if g.Alive() && !o.Lost(g.Unit) {
			if len(o.View.Masters()) > 1 {
				out.Note(fmt.Sprintf("It names %s alone. For one that outlasts any master, first set the masters' option %s or %s.", g.Unit, catalog.OptAPIVIP, catalog.OptAPIEndpoint))
			}
			return c.Kubeconfig(m.Name, g.APIServer().String())
		}
	}
	return nil, errors.New("no master answers; start one, or name the API's address with --server")
}
