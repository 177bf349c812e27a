package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/extras"
	"coven/master-agent/internal/ranges"
	"coven/master-agent/internal/runtimes"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// maxRehearsals bounds the nodes that are asked at once.
const maxRehearsals = 64

// Planner tells what a proposal would do. It changes nothing.
type Planner struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
	Check   *Checker
}

// Plan has every node rehearse a proposal.
func (pl *Planner) Plan(ctx context.Context, _ agent.Caller, p ledger.Proposal) (api.Plan, error) {
	now, next, err := pl.try(&p)
	if err != nil {
		return api.Plan{}, err
	}
	if err := pl.Check.spec(ctx, now, next); err != nil {
		return api.Plan{}, err
	}
	if err := checkAgents(pl.Unit.Replica.View(), next.Spec.Cluster().RangesAddedSince(now.Spec.Cluster())); err != nil {
		return api.Plan{}, err
	}
	plan := api.Plan{Revision: now.Spec.Revision, Changes: next.Spec.Diff(now.Spec), Warnings: evictions(now.Spec, next.Spec)}
	if plan.Addons, err = pl.Check.Addons.Plan(now, next); err != nil {
		return plan, err
	}
	plan.Addons = append(plan.Addons, ranges.Plan(now.Spec.Cluster(), next.Spec.Cluster())...)
	plan.Addons = append(plan.Addons, runtimes.Plan(now.Spec, next.Spec)...)
	plan.Warnings = append(plan.Warnings, rangeWarnings(now.Spec.Cluster(), next.Spec.Cluster())...)
	if err := pl.Check.manifests(now, next, p.Secrets); err != nil {
		return plan, err
	}
	extras.Change{Library: pl.Check.Manifests, Now: now.Spec.Manifests(), Next: next.Spec.Manifests(), Given: p.Secrets}.Plan(&plan)
	plan.Units = pl.planUnits(ctx, next, rolloutNodes(next), p.Secrets)
	plan.Losses = pl.listLosses(ctx, changeTo(pl.Check.Manifests, now, next, p.Secrets), disruption(now, next, p.Depart, plan.Units))
	return plan, nil
}

// try returns the ledger as it is, and as a proposal would leave it. It names the proposal's secrets as a commit would.
func (pl *Planner) try(p *ledger.Proposal) (now, next ledger.Ledger, err error) {
	keys, err := pl.Secrets.Keys()
	if err != nil {
		return now, now, err
	}
	*p = ledger.KeySecrets(pl.Unit.Replica.Ledger(), *p, keys.SecretKey())
	if now = pl.Unit.Replica.Ledger(); !now.Founded() || p.Base > now.Spec.Revision {
		return now, now, errors.New(string(pl.Unit.Name) + " does not have the newest spec")
	}
	if next, err = ledger.Apply(now, *p); err != nil {
		err = api.Refuse(err)
	}
	return now, next, err
}

// rolloutNodes lists the nodes that a rollout reaches, masters first.
func rolloutNodes(l ledger.Ledger) []ledger.Grant {
	nodes := l.Select(func(g ledger.Grant) bool {
		return g.Role.IsNode() && g.Alive() && l.Spec.Controlled(g.Unit.App())
	})
	slices.SortStableFunc(nodes, func(a, b ledger.Grant) int { return cmp.Compare(a.Role, b.Role) })
	return nodes
}

func (pl *Planner) planUnits(ctx context.Context, next ledger.Ledger, nodes []ledger.Grant, given spec.Secrets) []api.UnitPlan {
	ctx, cancel := context.WithTimeout(ctx, api.PlanTimeout)
	defer cancel()
	plans := make([]api.UnitPlan, len(nodes))
	var asking errgroup.Group
	asking.SetLimit(maxRehearsals)
	for i, g := range nodes {
		asking.Go(func() error {
			plans[i] = pl.planUnit(ctx, next, g, given)
			return nil
		})
	}
	_ = asking.Wait() // The failures are in the plans.
	return plans
}

// evictions warns of taints that take pods away: Kubernetes does that with no rollout.
func evictions(now, next spec.Spec) (warnings []string) {
	for _, app := range slices.Sorted(maps.Keys(now.Applications)) {
		for _, t := range newEvictingTaints(now, next, app) {
			warnings = append(warnings, fmt.Sprintf("taint %s:%s evicts at once, whatever their budgets, all pods on the nodes of %s that do not tolerate it", t.Key, t.Effect, app))
		}
	}
	return warnings
}

func newEvictingTaints(now, next spec.Spec, app string) (taints []catalog.Taint) {
	for _, t := range next.Pool(app).Taints {
		if t.Effect == "NoExecute" && !slices.Contains(now.Pool(app).Taints, t) {
			taints = append(taints, t)
		}
	}
	return taints
}

// rehearsal gives a node the next spec, with the secrets that it may read.
func (pl *Planner) rehearsal(next ledger.Ledger, g ledger.Grant, given spec.Secrets) api.Rehearsal {
	r := api.Rehearsal{Spec: next.Spec, Secrets: spec.Secrets{}}
	// No node renders anything from the extra manifests.
	for _, ref := range slices.DeleteFunc(next.Spec.Refs(), next.Spec.Manifests().Has) {
		value, known := given[ref]
		if !known {
			value, known = pl.Unit.Vault.Get(ref)
		}
		if known && secrets.MayRead(next, g, ref) {
			r.Secrets[ref] = value
		}
	}
	return r
}

func (pl *Planner) planUnit(ctx context.Context, next ledger.Ledger, g ledger.Grant, given spec.Secrets) api.UnitPlan {
	effects, err := pl.Unit.Client.Rehearse(ctx, api.PeerOf(g), pl.rehearsal(next, g, given))
	if err != nil {
		return api.UnitPlan{Unit: g.Unit, Failure: err.Error()}
	}
	u := api.UnitPlan{Unit: g.Unit, Effects: effects}
	// With two masters, a restart of one's etcd takes the quorum from both.
	if masters := len(next.Masters()); masters == 1 && slices.Contains(u.Restarts, controlplane.APIServer) || masters == 2 && slices.Contains(u.Restarts, controlplane.Etcd) {
		u.MayRestart = slices.DeleteFunc([]string{controlplane.ControllerManager, controlplane.Scheduler}, func(pod string) bool { return slices.Contains(u.Restarts, pod) })
	}
	return u
}

// History returns the last revisions of the spec, each with its changes and its events.
func (pl *Planner) History(ctx context.Context, _ agent.Caller, _ struct{}) (api.History, error) {
	l := pl.Unit.Replica.Ledger()
	keys, own, err := pl.Secrets.OwnEtcd()
	if err == nil {
		err = errors.Join(own.Remember(ctx, l.Spec), own.RememberEvent(ctx, l.Opening))
	}
	var events []ledger.Event
	if err == nil {
		events, err = own.Events(ctx)
	}
	var revisions []ledger.Revision
	if err == nil {
		revisions, err = own.History(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot read the history: %w", pl.Unit.Name, err)
	}
	// Old revisions name their secrets as the ledger does, so that the change from plain digests to keyed ones is no difference.
	name := ledger.SecretNamer(l, keys.SecretKey())
	history := make(api.History, len(revisions))
	for i, r := range revisions {
		r.Spec = r.Spec.MapRefs(name)
		if history[i].Revision = r; i > 0 {
			history[i].Changes = r.Spec.Diff(history[i-1].Spec)
		}
	}
	return history.With(events), nil
}
