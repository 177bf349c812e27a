package master

import (
	"context"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
)

const policyRecheck = 15 * time.Second

const codePolicyIgnored health.Code = "network-policy-ignored"

// warnOfPolicies says nothing of an operator's own network, which Coven cannot judge.
func (m *master) warnOfPolicies(ctx context.Context, p *phase.Pass) error {
	if !m.leads(p) || p.Cluster.Backend == catalog.NoBackend {
		m.idlePolicy.Forget()
		return nil
	}
	keys, err := m.secrets.Require()
	if err != nil {
		return err
	}
	// An API that does not answer is for the health phase to report.
	if name := m.idlePolicy.Look(ctx, m.Unit, p, "", policyRecheck, keys.Kube.IdlePolicy).Value; name != "" {
		p.Report(health.Warning(codePolicyIgnored, "nothing enforces NetworkPolicies such as %s: Coven's pod network lets all traffic through", name).
			WithFix("install a policy controller, such as kube-network-policies"))
	}
	return nil
}
