// Package advice warns of objects in the cluster that nothing serves or enforces.
package advice

import (
	"context"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
)

// recheckEvery is how often the API is asked.
const recheckEvery = 15 * time.Second

// Adviser has the leader's phases that warn.
type Adviser struct {
	Jobs    *agent.Jobs
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	idlePolicy agent.Job[string]
	unserved   agent.Job[kube.Unserved]
}

const codePolicyIgnored health.Code = "network-policy-ignored"

// Policies warns of NetworkPolicies that nothing enforces. It says nothing of an operator's own network, which Coven cannot judge.
func (a *Adviser) Policies(ctx context.Context, p *phase.Pass) error {
	if !a.Leads(p) || p.Cluster.Backend == catalog.NoBackend {
		a.idlePolicy.Reset()
		return nil
	}
	keys, err := a.Secrets.Require()
	if err != nil {
		return err
	}
	// An API that does not answer is for the health phase to report.
	if name := a.idlePolicy.Poll(ctx, a.Jobs, p, "", recheckEvery, keys.Kube.IdlePolicy).Value; name != "" {
		p.Report(health.Warning(codePolicyIgnored, "nothing enforces NetworkPolicies such as %s: Coven's pod network lets all traffic through", name).
			WithFix("install a policy controller, such as kube-network-policies"))
	}
	return nil
}
