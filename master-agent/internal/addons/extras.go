package addons

import (
	"context"
	"errors"
	"fmt"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

const (
	extrasRecheck = 15 * time.Second
	extrasRetry   = 2 * time.Second
	extrasTimeout = 2 * time.Minute
	// extrasGrace is the time that a new definition or webhook has to start serving.
	extrasGrace = 30 * time.Second
)

// Extras applies the objects of the option extra-manifests.
type Extras struct {
	set      *Set
	leading  func() bool
	values   func(context.Context, *phase.Pass, ...spec.SecretRef) (spec.Secrets, error)
	applying agent.Job[bool]
}

// NewExtras returns an Extras. leading reports whether this master leads at that moment, and values gets secret options.
func NewExtras(set *Set, leading func() bool, values func(context.Context, *phase.Pass, ...spec.SecretRef) (spec.Secrets, error)) *Extras {
	return &Extras{set: set, leading: leading, values: values, applying: agent.Job[bool]{Retry: extrasRetry, Timeout: extrasTimeout}}
}

// Apply is the phase. It follows the newest spec and takes no turn in a rollout: the nodes
// may need these objects to become healthy.
func (e *Extras) Apply(ctx context.Context, p *phase.Pass) error {
	if !e.set.Leads(p) {
		e.applying.Reset()
		return nil
	}
	keys, err := e.set.Secrets.Require()
	if err != nil {
		return err
	}
	ref := p.View.Spec.Manifests()
	values, err := e.values(ctx, p, ref)
	if err != nil {
		return err
	}
	change := e.changeExtra(ref)
	if p.ByHand {
		change = p.Change
	}
	outcome := e.applying.Poll(ctx, e.set.Unit.Jobs, p, string(ref), extrasRecheck, func(ctx context.Context) (bool, error) {
		objects, err := kube.ParseExtras(values[ref])
		if err != nil {
			return true, err
		}
		return keys.Kube.Extras.Keep(ctx, objects, change)
	})
	switch {
	case ref == "" && !outcome.Value:
		// An API that does not answer is for the health phase to report.
		return nil
	case !outcome.Known:
		return phase.Busy("applying %s", catalog.OptExtraManifests)
	case outcome.Err == nil:
		return nil
	case time.Since(outcome.FailingSince) < extrasGrace:
		return phase.Waiting("option %s: %v", catalog.OptExtraManifests, outcome.Err)
	}
	return phase.Blocked("option %s: %v", catalog.OptExtraManifests, outcome.Err)
}

// changeExtra refuses changes once this master no longer leads or the option has another value, so that a slow run undoes no newer one.
func (e *Extras) changeExtra(ref spec.SecretRef) kube.Changer {
	return func(what string, do func() error) error {
		if !e.leading() || e.set.Unit.Replica.Ledger().Spec.Manifests() != ref {
			return errors.New("the leader or the option has changed")
		}
		return kube.Logged(e.set.Unit.Log.With("phase", catalog.OptExtraManifests))(what, do)
	}
}

func (e *Extras) extrasOf(s spec.Spec, given spec.Secrets) ([]kube.Object, error) {
	ref := s.Manifests()
	text, known := given[ref]
	if !known && ref != "" {
		if text, known = e.set.Unit.Vault.Get(ref); !known {
			return nil, fmt.Errorf("%s lacks the value of %s", e.set.Unit.Name, catalog.OptExtraManifests)
		}
	}
	objects, err := kube.ParseExtras(text)
	if err != nil {
		return nil, api.Refuse(fmt.Errorf("option %s: %w", catalog.OptExtraManifests, err))
	}
	return objects, nil
}

// Check refuses new manifests that name an add-on.
func (e *Extras) Check(old, next ledger.Ledger, given spec.Secrets) error {
	if next.Spec.Manifests() == old.Spec.Manifests() {
		return nil
	}
	objects, err := e.extrasOf(next.Spec, given)
	if err != nil {
		return err
	}
	addons, err := e.set.Render(next, ledger.AddonsOf(next.Spec))
	for _, o := range objects {
		if indexOf(addons, o) >= 0 {
			return api.Refuse(fmt.Errorf("option %s: %s: %w", catalog.OptExtraManifests, kube.Describe(o), kube.ErrOwn))
		}
	}
	return err
}

// Plan adds the objects that would change to a plan, by name only.
func (e *Extras) Plan(plan *api.Plan, now, next ledger.Ledger, given spec.Secrets) error {
	if next.Spec.Manifests() == now.Spec.Manifests() {
		return nil
	}
	if err := e.Check(now, next, given); err != nil {
		return err
	}
	// An old value that is lost or unusable must not stand in the way of a new one.
	before, _ := e.extrasOf(now.Spec, nil)
	after, err := e.extrasOf(next.Spec, given)
	for _, o := range after {
		if change := changeOf(before, o); change != nil {
			plan.Addons = append(plan.Addons, *change)
		}
	}
	for _, o := range without(before, after) {
		if kube.HoldsData(o.GroupVersionKind().GroupKind()) {
			plan.Warnings = append(plan.Warnings, kube.Describe(o)+" stays, since data would go with it; delete it yourself if you mean to")
		} else {
			plan.Addons = append(plan.Addons, api.Addon{Verb: "delete", Object: kube.Describe(o)})
		}
	}
	return err
}
