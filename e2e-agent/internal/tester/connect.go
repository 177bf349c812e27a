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
	"coven/shared/node/apiproxy"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/shared/waiting"
)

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
