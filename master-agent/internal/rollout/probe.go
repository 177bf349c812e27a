package rollout

import (
	"context"
	"net/http"
	"net/netip"
	"sync"

	"coven/master-agent/internal/secrets"
	"coven/shared/catalog"
	"coven/shared/node/apiproxy"
	"coven/shared/pki"
)

// ProbeMasters asks each voting master's etcd and API server, through the member at self.
func ProbeMasters(ctx context.Context, keys *secrets.Keys, self netip.Addr) ([]MasterHealth, error) {
	members, err := keys.Etcd.Members(ctx, self)
	if err != nil {
		return nil, err
	}
	trust, err := pki.AnonymousTLS(keys.Authority().Kubernetes.PEM)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	voters := keys.Etcd.Voters(ctx, members)
	masters := make([]MasterHealth, len(voters))
	var wg sync.WaitGroup
	for i, v := range voters {
		wg.Go(func() {
			masters[i] = MasterHealth{v, apiproxy.Probe(ctx, client, netip.AddrPortFrom(v.Address, catalog.APIServerPort).String()) == nil}
		})
	}
	wg.Wait()
	return masters, nil
}
