package node

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/relation"
	"coven/shared/spec"
)

const leakRecheck = 20 * time.Second

// PodNetwork connects the node's pods to those of other nodes, and to Services.
type PodNetwork struct {
	Role     catalog.Role
	Policies *Policies

	address6 ipv6Address
	planner  network.Planner
	ports    network.HostPorts
	leaks    recheck
	// hadServiceRules is set once kube-proxy's rules were seen in the kernel.
	hadServiceRules bool
}

// Phase sets up the pod network.
func (pn *PodNetwork) Phase() phase.Phase {
	return phase.Phase{Name: "network", Summary: "Set up the pod network", Phases: []phase.Phase{
		copyNft(pn.Role),
		{Name: "networkd", Summary: "Keep systemd-networkd off the pod network", Run: keepNetworkdOff, NonBlocking: true},
		{Name: "ranges", Summary: "In a plan: check that new ranges are clear of the machine's networks", Run: checkNewRanges, Renders: true},
		pn.address6.phase(),
		{Name: "overlay", Summary: "Program links, routes and masquerading from the cni relation", Run: pn.overlay, NonBlocking: true, Quiet: true},
		{Name: "cni", Summary: "Validate and install the CNI configuration; free leaked addresses", Run: pn.cni, NonBlocking: true},
		pn.Policies.switchOff(),
		{Name: "host-ports", Summary: "Restore pods' host ports after their rules were flushed", Run: pn.hostPorts, NonBlocking: true},
	}}
}

func keepNetworkdOff(_ context.Context, p *phase.Pass) error {
	if !network.RunsNetworkd() {
		return nil
	}
	return p.Write(network.NetworkdFiles()...)
}

func (pn *PodNetwork) hostPorts(ctx context.Context, p *phase.Pass) error {
	changes, err := pn.ports.Plan(ctx, runtimeOf(p).liveSandboxes)
	return apply(ctx, p, changes, err)
}

// checkNewRanges checks a range that is about to be added as preflight checks the first ones, since it cannot be taken back.
func checkNewRanges(ctx context.Context, p *phase.Pass) error {
	if !p.Planning {
		return nil
	}
	now := p.View.Spec.Cluster()
	further := spec.Cluster{PodRanges: p.Cluster.PodRanges.Without(now.PodRanges), ServiceRanges: p.Cluster.ServiceRanges.Without(now.ServiceRanges)}
	if len(further.PodRanges)+len(further.ServiceRanges) == 0 {
		return nil
	}
	networks, err := network.HostNetworks(ctx)
	return errors.Join(err, further.CheckRanges(networks))
}

// networkConfig is the network that the grants and the cni relation ask for.
//
// Its ranges do not wait for the node's turn, since other nodes use a new range from their own turns on. A list of
// ranges only grows at its end, so the longer of two holds the other.
func networkConfig(p *phase.Pass, mtu int) network.Config {
	longer := func(a, b catalog.Ranges) catalog.Ranges {
		if len(b) > len(a) {
			return b
		}
		return a
	}
	newest := p.View.Spec.Cluster()
	c := network.Config{
		Backend: p.Cluster.Backend, PodRanges: longer(p.Cluster.PodRanges, newest.PodRanges), ServiceRanges: longer(p.Cluster.ServiceRanges, newest.ServiceRanges),
		Subnet: p.Self.Subnet, Address: p.Self.Address, Address6: address6Of(p), MTU: mtu, Policies: enforcing(p),
	}
	if len(c.PodRanges.IPv6()) > 0 {
		c.Subnet6 = p.Self.Subnet6
	}
	for _, g := range p.View.Nodes() {
		if bag := p.View.Records[g.Unit].CNI; g.Unit == p.Self.Unit {
			continue
		} else if bag != nil {
			c.Peers = append(c.Peers, network.Peer{Subnet: bag.Subnet, Address: bag.Address, Subnet6: g.Subnet6, Address6: bag.Address6})
		} else {
			c.Keep = append(c.Keep, g.Subnets()...)
		}
	}
	return c
}

func observeNetwork(p *phase.Pass) (network.Config, error) {
	mtu, err := network.PodMTU(p.Self.Address, p.Cluster.Backend)
	c := networkConfig(p, mtu)
	// A machine that cannot have IPv6 keeps its IPv4 network. The phase ipv6 reports the cause.
	if network.CheckIPv6(mtu) != nil {
		c.Subnet6 = netip.Prefix{}
	}
	return c, err
}

// apply makes all changes: one peer's bad route must not cost the others theirs.
func apply(ctx context.Context, p *phase.Pass, changes []network.Change, planErr error) error {
	errs := []error{planErr}
	for _, c := range changes {
		errs = append(errs, p.Change(c.What, func() error { return c.Do(ctx) }))
	}
	return errors.Join(errs...)
}

func (pn *PodNetwork) overlay(ctx context.Context, p *phase.Pass) error {
	c, err := observeNetwork(p)
	if err != nil {
		return err
	}
	p.Record.CNI = &relation.CNIBag{Subnet: c.Subnet, Address: c.Address, MTU: c.MTU, Address6: c.Address6}
	changes, err := pn.planner.Plan(ctx, c)
	return apply(ctx, p, changes, err)
}

func (pn *PodNetwork) cni(ctx context.Context, p *phase.Pass) error {
	if p.Cluster.Backend == catalog.NoBackend {
		return nil
	}
	c, err := observeNetwork(p)
	if err != nil {
		return err
	}
	// Pods get IPv6 in the node's turn. By then the other nodes have their routes, which wait for no turn.
	if !p.Cluster.DualStack() {
		c.Subnet6 = netip.Prefix{}
	}
	if c.HoldPods, err = pn.Policies.installPlugin(ctx, p); err != nil {
		return err
	}
	conflist, err := network.Conflist(c)
	if err != nil {
		return err
	}
	if file := host.Config(network.ConfPath, conflist); !file.Matches() {
		if err := network.Validate(ctx, conflist); err != nil {
			return err
		}
		if err := p.Write(file); err != nil {
			return err
		}
	}
	return pn.leaks.every(leakRecheck, "", func() error {
		changes, err := network.PlanGC(ctx, conflist, runtimeOf(p).liveSandboxes)
		return apply(ctx, p, changes, err)
	})
}

const (
	// CodeServiceRules says that kube-proxy's rules are not in the node's kernel.
	CodeServiceRules health.Code = "service-rules-missing"

	kubeProxyName    = "kube-proxy"
	kubeProxyMetrics = "http://127.0.0.1:10249/metrics"
	lastSyncMetric   = `kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family=%q} `
)

// ServiceRules is the phase that checks for kube-proxy's rules in the kernel. When a
// firewall's reload has flushed them, kube-proxy may not notice for an hour, so it is restarted.
func (pn *PodNetwork) ServiceRules() phase.Phase {
	return phase.Phase{
		Name: "service-rules", Summary: "Check that kube-proxy's rules are there, and have it write them again if not", NonBlocking: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			leader, _ := p.View.Leader()
			dualStack := p.Cluster.DualStack()
			if present, err := network.HasServiceRules(dualStack); present || err != nil || leader.Conditions.Has(health.KubeProxyOff) {
				pn.hadServiceRules = present
				return err
			}
			missing := health.Waiting(CodeServiceRules, "Services do not work on this node: waiting for kube-proxy to write its rules").Because(health.KubeProxyAddon)
			// A kube-proxy that has yet to write its rules gains nothing by a restart. Its metrics
			// show whether it has, but a patch may have moved them, so having seen the rules counts too.
			if !pn.hadServiceRules && !kubeProxyHasSynced(ctx, dualStack) {
				return missing
			}
			// It may have written them only just now.
			if present, err := network.HasServiceRules(dualStack); present || err != nil {
				return err
			}
			err := p.Restart(kubeProxyName, "restart kube-proxy, since its rules were deleted", func() error { return runtimeOf(p).RemoveContainers(ctx, kubeProxyName) })
			if err != nil {
				return err
			}
			pn.hadServiceRules = false
			return missing
		},
	}
}

// kubeProxyHasSynced reports whether kube-proxy runs, and has written its rules since it started.
// Its health endpoints do not tell: they show an update as soon as it begins to try.
func kubeProxyHasSynced(ctx context.Context, dualStack bool) bool {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, kubeProxyMetrics, nil)
	if err != nil {
		return false
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return showsSync(resp.Body, dualStack)
}

// showsSync reads kube-proxy's metrics, which has a time for each family.
func showsSync(metrics io.Reader, dualStack bool) bool {
	unseen := []string{fmt.Sprintf(lastSyncMetric, "IPv4")}
	if dualStack {
		unseen = append(unseen, fmt.Sprintf(lastSyncMetric, "IPv6"))
	}
	for lines := bufio.NewScanner(metrics); len(unseen) > 0 && lines.Scan(); {
		unseen = slices.DeleteFunc(unseen, func(metric string) bool {
			at, found := strings.CutPrefix(lines.Text(), metric)
			return found && at != "0"
		})
	}
	return len(unseen) == 0
}
