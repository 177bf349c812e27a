package commit

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"coven/master-agent/internal/extras"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/losses"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/payload"
	"coven/shared/spec"
)

// lossesTimeout bounds the search for the pods and data that a change would lose.
const lossesTimeout = 20 * time.Second

// Losses tells what a proposal would delete or switch off. It changes nothing,
// and answers while etcd or the API is down, since the change may be their repair.
func (pl *Planner) Losses(ctx context.Context, _ agent.Caller, q api.LossQuery) ([]string, error) {
	keys, err := pl.Secrets.Founded()
	if err != nil {
		return nil, err
	}
	now, next, err := pl.try(&q.Proposal)
	if err != nil {
		return nil, err
	}
	if q.Depart != nil {
		checking, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		if err := pl.Check.Members(keys).CheckDepartures(checking, next); api.IsFinal(err) {
			return nil, err
		}
	}
	// Of all options, only the kubelet's configuration can call for a drain.
	nodes := slices.DeleteFunc(rolloutNodes(next), func(g ledger.Grant) bool {
		return reflect.DeepEqual(now.Spec.Kubelet(g.Unit.App()).Config, next.Spec.Kubelet(g.Unit.App()).Config)
	})
	d := disruption(now, next, q.Depart, pl.planUnits(ctx, next, nodes, q.Secrets))
	if q.Kubernetes != "" {
		running, err := node.OpenPayload(now.Spec.Payload)
		if err != nil || !payload.SameMinor(running.Kubernetes, q.Kubernetes) {
			for _, g := range rolloutNodes(next) {
				d.Drained[g.Node] = true
			}
		}
	}
	return pl.listLosses(ctx, changeTo(pl.Check.Manifests, now, next, q.Secrets), d), nil
}

// changeTo gathers the values of both ledgers' secret options.
func changeTo(library *extras.Library, now, next ledger.Ledger, given spec.Secrets) losses.Change {
	sets := extras.Change{Library: library, Now: now.Spec.Manifests(), Next: next.Spec.Manifests(), Given: given}
	c := losses.Change{Now: now, Next: next, Secrets: spec.Secrets{}, Manifests: sets.Losses()}
	for _, ref := range slices.Concat(now.Spec.Refs(), next.Spec.Refs()) {
		if sets.Now.Has(ref) || sets.Next.Has(ref) {
			continue
		}
		if value, held := library.Vault(ref); held {
			c.Secrets[ref] = value
		}
	}
	maps.Copy(c.Secrets, given)
	return c
}

func (pl *Planner) listLosses(ctx context.Context, c losses.Change, d kube.Disruption) []string {
	list := slices.Concat(c.OfOptions(), c.OfRelations(), pl.addonLosses(ctx, c.Now, c.Next))
	if c.EndsEnforcement() {
		list = append(list, losses.OfPolicies(pl.policyNames(ctx))...)
	}
	if c.ChangesPool() {
		list = append(list, c.OfPool(pl.balancerAddresses(ctx))...)
	}
	if len(d.Removed)+len(d.Drained)+len(d.Tainted) == 0 && !d.CephRemoved {
		return list
	}
	ctx, cancel := context.WithTimeout(ctx, lossesTimeout)
	defer cancel()
	var ofPods []string
	keys, err := pl.Secrets.Founded()
	if err == nil {
		ofPods, err = keys.Kube.Losses(ctx, d)
	}
	if err != nil {
		return append(list, fmt.Sprintf("evict pods, and what goes with them is not known: %v", api.Cause(err)))
	}
	return append(list, ofPods...)
}

func (pl *Planner) policyNames(ctx context.Context) ([]string, error) {
	return pl.askAPI(ctx, func(ctx context.Context, c *kube.Client) ([]string, error) { return c.PolicyNames(ctx) })
}

func (pl *Planner) balancerAddresses(ctx context.Context) ([]kube.BalancerAddress, error) {
	keys, err := pl.Secrets.Founded()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	given, err := keys.Kube.BalancerAddresses(ctx)
	return given, api.Cause(err)
}

// disruption works out which nodes lose pods: to a removal, a new taint or a rollout's drain.
func disruption(now, next ledger.Ledger, depart *ledger.Departure, plans []api.UnitPlan) kube.Disruption {
	d := kube.Disruption{Removed: map[string]bool{}, Drained: map[string]bool{}, Tainted: map[string][]catalog.Taint{}}
	for _, g := range next.Grants {
		leaves := depart != nil && slices.Contains(depart.Units, g.Unit)
		if leaves && g.Role.IsNode() {
			d.Removed[g.Node] = true
		}
		d.CephRemoved = d.CephRemoved || leaves && now.Storage != nil && now.Storage.Provider == g.Unit
		if taints := newEvictingTaints(now.Spec, next.Spec, g.Unit.App()); taints != nil {
			d.Tainted[g.Node] = taints
		}
	}
	for _, p := range plans {
		if g, _ := next.Grant(p.Unit); p.Drain != "" {
			d.Drained[g.Node] = true
		}
	}
	return d
}
