// Package extras keeps the operator's extra manifests in the cluster. Each set is applied and pruned by itself.
//
// A Library parses the sets. Change tells what a proposal would do to them, and Keeper has the leader's phase.
package extras

import (
	"context"
	"maps"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/spec"
)

const (
	recheckInterval = 15 * time.Second
	retryInterval   = 2 * time.Second
	// runTimeout lets the largest set through at the client's rate of calls.
	runTimeout = 10 * time.Minute
	// maxReported leaves room in the unit's record for other conditions.
	maxReported = 5
)

// Keeper keeps each set in place.
type Keeper struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
	Library *Library
	// Leads reports whether a pass does the leader's part, and Leading whether this master leads at that moment.
	Leads   func(*phase.Pass) bool
	Leading func() bool

	// kept has the spec's sets, and those that have left it but still have objects.
	kept        map[string]*keptSet
	inventories agent.Job[[]string]
}

type keptSet struct {
	job agent.Job[result]
	// Only the job uses memory.
	memory *memory
}

// Apply is the phase. It follows the newest spec and takes no turn in a rollout: the nodes
// may need these objects to become healthy.
func (k *Keeper) Apply(ctx context.Context, p *phase.Pass) error {
	k.Library.forgetUnused()
	if !k.Leads(p) {
		k.kept = nil
		k.inventories.Reset()
		return nil
	}
	keys, err := k.Secrets.Require()
	if err != nil {
		return err
	}
	sets := p.View.Spec.Manifests()
	// An earlier leader, or a restore, may have left the objects of a set that the spec lacks.
	// An API that does not answer is for the health phase to report.
	k.track(slices.Concat(sets.Options(), k.inventories.Poll(ctx, k.Unit.Jobs, p, "all", time.Minute, keys.Kube.Extras.Inventories).Value))
	var conditions health.List
	for _, option := range slices.Sorted(maps.Keys(k.kept)) {
		if err := k.poll(ctx, p, keys.Kube.Extras, sets, option); err != nil {
			conditions = append(conditions, health.Of(err))
		}
	}
	for _, c := range conditions.Sorted()[:min(len(conditions), maxReported)] {
		p.Report(c)
	}
	return nil
}

func (k *Keeper) track(options []string) {
	if k.kept == nil {
		k.kept = map[string]*keptSet{}
	}
	for _, option := range options {
		if k.kept[option] == nil {
			k.kept[option] = &keptSet{job: agent.Job[result]{Retry: retryInterval, Timeout: runTimeout}, memory: newMemory()}
		}
	}
}

// poll starts a set's next run when that is due, and returns the condition that the last one calls for.
func (k *Keeper) poll(ctx context.Context, p *phase.Pass, api cluster, sets spec.Sets, option string) error {
	ref, kept := sets[option], k.kept[option]
	if ref != "" && k.Unit.Vault.Size(ref) == 0 {
		return phase.Waiting("option %s: %v", option, errNotHeld)
	}
	r := &run{cluster: api, library: k.Library, option: option, sets: sets, memory: kept.memory}
	r.change = kube.Logged(k.Unit.Log.With("phase", catalog.OptExtraManifests))
	r.newest = func() (spec.Sets, bool) { return k.Unit.Replica.Ledger().Spec.Manifests(), k.Leading() }
	if p.ByHand {
		r.change, r.newest = p.Change, func() (spec.Sets, bool) { return sets, true }
	}
	switch outcome := kept.job.Poll(ctx, k.Unit.Jobs, p, string(ref), recheckInterval, r.keep); {
	case !outcome.Known:
		return phase.Busy("applying %s", option)
	case outcome.Err != nil:
		return conditionOf(option, outcome.Err, time.Since(outcome.FailingSince))
	case len(outcome.Value.stuck) > 0:
		stuck := outcome.Value.stuck
		return health.Warning(codeStuck, "option %s: %s is deleted, and its finalizers still hold it%s", option, stuck[0], health.AndOthers(len(stuck)-1)).
			WithFix("install its operator again, or clean up after it and remove the finalizers")
	case ref == "" && !outcome.Value.listed:
		delete(k.kept, option)
		k.inventories.Reset()
	}
	return nil
}
