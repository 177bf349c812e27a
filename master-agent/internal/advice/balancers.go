package advice

import (
	"context"
	"strings"

	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/spec"
	"coven/templates/metallb"
)

const (
	codeNoLoadBalancer health.Code = "no-load-balancer"
	codeMetalLBConfig  health.Code = "load-balancer-config"
)

// balancerWarnings is about the LoadBalancer Services that wait. It says nothing where a cloud controller runs, which may take minutes over one.
func balancerWarnings(waiting []string, s spec.Spec) health.List {
	if len(waiting) == 0 || s.ExternalCloud() {
		return nil
	}
	others := health.AndOthers(len(waiting) - 1)
	if s.Addons().Runs(metallb.Addon) {
		return health.List{health.Warning(codeNoLoadBalancer, "MetalLB gives LoadBalancer Service %s no address%s", waiting[0], others).
			WithFix("see the Service's Events; if no address is free, add some to the masters' option %s", metallb.OptAddresses)}
	}
	return health.List{health.Warning(codeNoLoadBalancer, "nothing gives LoadBalancer Service %s an address%s", waiting[0], others).
		WithFix("set the masters' option %s to free addresses of the nodes' network", metallb.OptAddresses)}
}

// MetalLB has the leader's phase that warns when MetalLB refuses its configuration, as for a pool of the operator's own that overlaps another.
type MetalLB struct {
	Jobs    *agent.Jobs
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	refusal agent.Job[string]
}

// Warn is that phase.
func (m *MetalLB) Warn(ctx context.Context, p *phase.Pass) error {
	if !m.Leads(p) || !p.View.Spec.Addons().Runs(metallb.Addon) {
		m.refusal.Reset()
		return nil
	}
	keys, err := m.Secrets.Require()
	if err != nil {
		return err
	}
	// An API that does not answer is for the health phase to report.
	if refusal := m.refusal.Poll(ctx, m.Jobs, p, "", recheckEvery, keys.Kube.MetalLBRefusal).Value; refusal != "" {
		p.Report(health.Warning(codeMetalLBConfig, "MetalLB refuses its configuration, and follows no change to it: %.300s", strings.Join(strings.Fields(refusal), " ")).
			WithFix("mend that in the namespace %s", metallb.Namespace))
	}
	return nil
}
