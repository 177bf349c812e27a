// Package advice warns of objects in the cluster that nothing serves or enforces.
package advice

import (
	"context"
	"fmt"
	"strings"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/templates/localpath"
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
	if enforces := p.View.Spec.Cluster().EnforcesPolicies(); !a.Leads(p) || p.Cluster.Backend == catalog.NoBackend || enforces {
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
			WithFix("set the masters' option %s to true", catalog.OptNetworkPolicy))
	}
	return nil
}

const codeNoStorageClass health.Code = "no-storage-class"

// Unserved warns of claims and LoadBalancer Services that would stay pending for ever.
func (a *Adviser) Unserved(ctx context.Context, p *phase.Pass) error {
	if !a.Leads(p) {
		a.unserved.Reset()
		return nil
	}
	keys, err := a.Secrets.Require()
	if err != nil {
		return err
	}
	// An API that does not answer is for the health phase to report.
	found := a.unserved.Poll(ctx, a.Jobs, p, "", recheckEvery, keys.Kube.Unserved).Value
	for _, warning := range append(claimWarnings(found), balancerWarnings(found.Balancers, p.View.Spec)...) {
		p.Report(warning)
	}
	return nil
}

func claimWarnings(u kube.Unserved) (warnings health.List) {
	if len(u.Claims) > 0 {
		claim := u.Claims[0]
		cause := "it has no StorageClass"
		if claim.Class != "" {
			cause = fmt.Sprintf("there is no StorageClass %q", claim.Class)
		}
		fix := fmt.Sprintf("set the masters' option %s to true, add Ceph with the ceph overlay or the option %s, or give a provisioner in %s",
			localpath.Option, catalog.OptCephMonitors, catalog.OptExtraManifests)
		if claim.Class == localpath.Class {
			fix = fmt.Sprintf("set the masters' option %s to true", localpath.Option)
		} else if len(u.Classes) > 0 {
			fix = "make it again with storageClassName set to one of " + strings.Join(u.Classes, ", ") + ", or make a PersistentVolume for it"
		}
		warnings = append(warnings, health.Warning(codeNoStorageClass, "claim %s gets no volume: %s%s", claim.Name, cause, health.AndOthers(len(u.Claims)-1)).WithFix("%s", fix))
	}
	return warnings
}
