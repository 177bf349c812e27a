package tester

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/client-go/rest"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/node/apiproxy"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/shared/waiting"
)

func (t *tester) credentials(ctx context.Context, p *phase.Pass) error {
	_, err := t.unit.Credentials.Renew(ctx, p, api.Admin, t.unit.Client.Signer(p.View))
	return err
}

// ownCluster connects to the cluster that the unit is related to. It is for a run, since the unit has no rights at other times.
func (t *tester) ownCluster(ctx context.Context) (relation.View, *rest.Config, error) {
	v := t.unit.Replica.View()
	if s := v.Records[t.unit.Name].Status; s.State == relation.Blocked || t.unit.Credentials.Get(api.Admin).Certificate == "" {
		return v, nil, fmt.Errorf("%s is not ready to test: %s", t.unit.Name, s.Message)
	}
	config, err := connect(ctx, v, t.unit.Credentials.Get(api.Admin))
	if err == nil {
		err = awaitRights(ctx, config, true, rightsTimeout)
	}
	return v, config, err
}

// apiReadyTimeout allows for an API server that is busy because many nodes have just joined.
const apiReadyTimeout = 30 * time.Second

// connect picks an API server that is ready. An e2e unit is no node, and has no
// local proxy.
func connect(ctx context.Context, v relation.View, c pki.Credential) (*rest.Config, error) {
	trust, err := pki.AnonymousTLS(c.CA)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	server, err := awaitReady(ctx, v.APIServers(), func(server netip.AddrPort) error { return apiproxy.Probe(ctx, client, server.String()) })
	if err != nil {
		return nil, err
	}
	return &rest.Config{
		Host:            "https://" + server.String(),
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(c.CA), CertData: []byte(c.Certificate), KeyData: []byte(c.Key)},
	}, nil
}

func awaitReady(ctx context.Context, servers []netip.AddrPort, probe func(netip.AddrPort) error) (netip.AddrPort, error) {
	for began := time.Now(); ; {
		var causes []error
		for _, i := range rand.Perm(len(servers)) {
			err := probe(servers[i])
			if err == nil {
				return servers[i], nil
			}
			causes = append(causes, fmt.Errorf("%s: %w", servers[i], api.Cause(err)))
		}
		if time.Since(began) >= apiReadyTimeout || !waiting.Sleep(ctx, time.Second) {
			return netip.AddrPort{}, fmt.Errorf("no API server is ready: %w", errors.Join(causes...))
		}
	}
}
