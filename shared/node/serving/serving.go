// Package serving checks that a node's Services and DNS work, by using them.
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

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/node"
	"coven/shared/relation"
)

const (
	// PhaseName is the name of the phase that checks.
	PhaseName = "services"

	recheck = 10 * time.Second
	// startGracePeriod is how long a fault counts as a start that is still under way.
	startGracePeriod = time.Minute
)

// Checker remembers how the last checks went. It is used under the unit's lock.
type Checker struct {
	passed, failing time.Time
	// addons has the leader's last conditions, which say which add-ons are off. It is kept while the leader restarts or is unhealthy.
	addons health.List
}

// Phase is non-blocking, so that a change which fixes an add-on can still roll out.
func (c *Checker) Phase() phase.Phase {
	return phase.Phase{Name: PhaseName, Summary: "Check that kube-proxy runs, and that the cluster's DNS answers", NonBlocking: true, Run: c.run}
}

func (c *Checker) run(ctx context.Context, p *phase.Pass) error {
	// After any fault or change on the unit, the last check of its Services may be out of date.
	settled := p.Record.Status.State == relation.Active && p.Effects.Changes == 0
	if !p.Self.Alive() || settled && time.Since(c.passed) < recheck {
		p.Results.ServicesWork = true
		return nil
	}
	leader, _ := p.View.Leader()
	if leader.Unit == p.Self.Unit {
		leader = p.Record
	}
	if leader.Conditions.Has(health.KubeProxyOff) || leader.Conditions.Has(health.DNSOff) || leader.Status.State == relation.Active {
		c.addons = leader.Conditions
	}
	seen := observe(ctx, p, c.addons)
	if seen.kubeProxy == nil && seen.dns == nil {
		c.passed, c.failing, p.Results.ServicesWork = time.Now(), time.Time{}, true
		return nil
	}
	if c.passed = (time.Time{}); c.failing.IsZero() {
		c.failing = time.Now()
	}
	return judge(seen, leader.Conditions, time.Since(c.failing))
}

// observation has the errors of the probes.
type observation struct{ kubeProxy, dns error }

func observe(ctx context.Context, p *phase.Pass, leader health.List) (seen observation) {
	if !leader.Has(health.KubeProxyOff) {
		if seen.kubeProxy = probeKubeProxy(ctx, p.Self.Address); seen.kubeProxy != nil {
			return seen
		}
	}
	// An operator's own pod network need not carry the host's traffic to a Service.
	if p.Cluster.Backend != catalog.NoBackend && !leader.Has(health.DNSOff) {
		seen.dns = probeDNS(ctx, p.Self.Address, netip.AddrPortFrom(p.Cluster.DNSAddress(), 53), p.Cluster.DNSDomain)
	}
	return seen
}

// judge turns a failed probe into a condition. The leading master sees the add-ons' pods, and so may know the cause.
func judge(seen observation, leader health.List, lasted time.Duration) health.Condition {
	addon := health.DNSAddon
	c := health.Waiting(health.DNSDown, "the cluster's DNS does not answer this node: %v", seen.dns).
		Because(addon, health.KubeProxyAddon, node.CodeServiceRules, node.CloudPhase)
	fix := "see with kubectl: get pods -n kube-system -l k8s-app=kube-dns -o wide; if they are ready, check the network between the nodes"
	if seen.kubeProxy != nil {
		addon = health.KubeProxyAddon
		c = health.Waiting(health.KubeProxyDown, "kube-proxy does not run on this node: %v", seen.kubeProxy).Because(addon)
		fix = "see with kubectl: describe pods -n kube-system -l k8s-app=kube-proxy"
	}
	if cause, known := leader.Find(addon); known && cause.Severity != health.SeverityWaiting {
		c.Cause, fix = c.Cause+"; "+cause.Cause, cause.Fix
		if cause.Severity == health.SeverityBlocked {
			c.Severity, c.Fix = cause.Severity, fix
			return c
		}
	}
	if lasted > startGracePeriod {
		c.Severity, c.Fix, c.Heals = health.SeverityError, fix, true
	}
	return c
}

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
