package ingress

import (
	"context"
	"fmt"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/health"
	declared "coven/templates/ingress"
	"coven/templates/metallb"
)

// recheckEvery is how often the API is asked about what deserves a warning.
const recheckEvery = 15 * time.Second

// Keeper has the leader's phase.
type Keeper struct {
	Jobs    *agent.Jobs
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	warnings agent.Job[health.List]
}

// Run publishes the addresses while the add-on runs, and reports the warnings.
func (k *Keeper) Run(ctx context.Context, p *phase.Pass) error {
	if !k.Leads(p) {
		k.warnings.Reset()
		return nil
	}
	keys, err := k.Secrets.Require()
	if err != nil {
		return err
	}
	client, options := keys.Kube.Typed(), p.View.AddonOptions(p.View.Rollout.Applied())
	runs := options.Runs(declared.Addon)
	// An API that does not answer is for the health phase to report.
	for _, warning := range k.warnings.Poll(ctx, k.Jobs, p, fmt.Sprint(runs), recheckEvery, func(ctx context.Context) (health.List, error) {
		if runs {
			return outdatedDefinitions(ctx, client)
		}
		return unservedIngresses(ctx, client, time.Now())
	}).Value {
		p.Report(warning)
	}
	if !runs {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	if err := publishAddresses(ctx, client, options.Runs(metallb.Addon), p.Change); err != nil {
		return phase.Waiting("cannot publish the addresses of Ingresses and Gateways: %v", err)
	}
	return nil
}
