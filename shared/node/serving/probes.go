package serving

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/shared/node"
)

const (
	// kubeProxyPort is where the pod's own readiness probe asks too.
	kubeProxyPort = 10256
	probeTimeout  = 1500 * time.Millisecond
	// A Service picks a pod at random, and a pod on a node that has just died is still
	// among them. With this many queries, some reach another pod.
	queries = 12
)

func probeKubeProxy(ctx context.Context, address netip.Addr) error {
	return node.Healthy(ctx, http.DefaultClient, "http://"+netip.AddrPortFrom(address, kubeProxyPort).String()+"/livez")
}

// probeDNS looks up the API's Service. That takes kube-proxy's rules, the pod network and CoreDNS.
func probeDNS(ctx context.Context, from netip.Addr, server netip.AddrPort, domain string) error {
	dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(netip.AddrPortFrom(from, 0))}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dialer.DialContext(ctx, "udp", server.String())
	}
	// A host with no default route cannot call a Service, though its pods can.
	if conn, err := dial(ctx, "", ""); errors.Is(err, syscall.ENETUNREACH) {
		return nil
	} else if err == nil {
		_ = conn.Close()
	}
	name := "kubernetes.default.svc." + domain + "."
	ask := func() error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		// One resolver would merge the queries that run together.
		_, err := (&net.Resolver{PreferGo: true, Dial: dial}).LookupNetIP(ctx, "ip4", name)
		return err
	}
	if ask() == nil {
		return nil
	}
	var answered atomic.Bool
	var g errgroup.Group
	for range queries {
		g.Go(func() error {
			err := ask()
			answered.CompareAndSwap(false, err == nil)
			return err
		})
	}
	// The resolver's own error is not shown: it names a port that differs each time, and a server that was not asked.
	failure, _ := errors.AsType[*net.DNSError](g.Wait())
	switch {
	case answered.Load():
		return nil
	case failure != nil && failure.IsNotFound:
		return fmt.Errorf("%s does not know %s", server.Addr(), name)
	}
	return fmt.Errorf("%s gives no address for %s", server.Addr(), name)
}
