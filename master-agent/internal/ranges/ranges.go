// Package ranges gives Kubernetes the cluster's further Service ranges, and warns before addresses run out.
package ranges

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/spec"
)

// recountEvery is how often the Service addresses in use are counted.
const recountEvery = 15 * time.Second

// Keeper has the leader's phases for the ranges.
type Keeper struct {
	Jobs    *agent.Jobs
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool

	counted agent.Job[kube.ServiceAddresses]
}

// serviceCIDRs returns an object for each Service range that the API server's flag has no room for. They are no
// add-on, since a failed trial would delete them while Services have addresses in them.
func serviceCIDRs(c spec.Cluster) (objects []kube.Object) {
	for _, r := range c.ServiceRanges.Without(c.ServiceRanges.Primary()) {
		name := "coven-" + strings.NewReplacer(".", "-", ":", "-", "/", "-").Replace(r.String())
		objects = append(objects, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR",
			"metadata": map[string]any{"name": name},
			"spec":     map[string]any{"cidrs": []any{r.String()}},
		}})
	}
	return objects
}

// Apply is the phase that keeps a ServiceCIDR for each further Service range.
func (k *Keeper) Apply(ctx context.Context, p *phase.Pass) error {
	if !k.Leads(p) {
		return nil
	}
	return k.Secrets.Keep(ctx, p, serviceCIDRs(p.Cluster))
}

// Plan lists the ServiceCIDRs that a change would create. A list of ranges only grows at its end, and so do they.
func Plan(now, next spec.Cluster) (changes []api.Addon) {
	had := len(serviceCIDRs(now))
	for i, o := range serviceCIDRs(next) {
		if i >= had {
			changes = append(changes, api.Addon{Verb: "create", Object: kube.Describe(o)})
		}
	}
	return changes
}

// Warn is the phase that warns of ranges that are nearly full.
func (k *Keeper) Warn(ctx context.Context, p *phase.Pass) error {
	if !k.Leads(p) {
		k.counted.Reset()
		return nil
	}
	keys, err := k.Secrets.Require()
	if err != nil {
		return err
	}
	// An API that does not answer is for the health phase to report.
	services := k.counted.Poll(ctx, k.Jobs, p, "", recountEvery, keys.Kube.ServiceAddresses).Value
	for _, warning := range shortages(p.View.Ledger, services) {
		p.Report(warning)
	}
	return nil
}
