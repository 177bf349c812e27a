package addons

import (
	"context"
	"fmt"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/render"
	"coven/shared/spec"
)

// givesPodsIPv6 reports whether new pods get an IPv6 address from Coven's pod network.
func givesPodsIPv6(c spec.Cluster) bool { return c.DualStack() && c.Backend != catalog.NoBackend }

// dnsDeployment returns the Deployment of the DNS server, or nil if a patch has dropped it.
func dnsDeployment(addons []render.Addon) kube.Object {
	for _, a := range addons {
		for _, o := range a.Rendered {
			if a.Health.ServesDNS && o.GetKind() == "Deployment" {
				return o
			}
		}
	}
	return nil
}

// DualStackDNS returns the phase that replaces the DNS pods that are older than the cluster's IPv6 range. A pod's
// addresses never change, and the add-ons' trial comes before the workers can give IPv6 ones.
func (s *Set) DualStackDNS(lost func() func(ledger.Unit) bool) func(context.Context, *phase.Pass) error {
	return func(ctx context.Context, p *phase.Pass) error {
		if !givesPodsIPv6(p.Cluster) {
			return nil
		}
		addons, workloads, err := s.applied(p)
		dns := dnsDeployment(addons)
		if err != nil || dns == nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		lacking, last, err := workloads.SingleStackPods(ctx, dns)
		if err != nil {
			return phase.Waiting("waiting for %s: %v", dns.GetName(), err)
		} else if lacking == 0 {
			return nil
		}
		occasion, behind := replacementOccasion(p.View, lost())
		if behind != "" {
			return phase.Waiting("%s gets IPv6 addresses after the turn of %s", dns.GetName(), behind)
		}
		if occasion != last {
			what := "replace the pods of " + dns.GetName() + ", which have no IPv6 address"
			if err := p.Change(what, func() error { return workloads.ReplaceForDualStack(ctx, dns, occasion) }); err != nil {
				return err
			}
		}
		return phase.Waiting("waiting for the pods of %s to have IPv6 addresses", dns.GetName())
	}
}

// replacementOccasion names a node that could still start a pod without IPv6. If there is none, it returns a text that
// changes only with the spec or the nodes that follow it, so that pods which stay single stack are not replaced in a loop.
func replacementOccasion(v relation.View, lost func(ledger.Unit) bool) (occasion string, behind ledger.Unit) {
	following := 0
	for _, m := range v.RolloutNodes() {
		if m.Running.Revision == v.Spec.Revision {
			following++
		} else if !lost(m.Unit) && v.Spec.Controlled(m.Unit.App()) {
			return "", m.Unit
		}
	}
	return fmt.Sprintf("revision %d on %d nodes", v.Spec.Revision, following), ""
}
