package master

import (
	"context"
	"errors"
	"fmt"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

const (
	extrasPhase   = catalog.OptExtraManifests
	extrasRecheck = 15 * time.Second
	extrasRetry   = 2 * time.Second
	extrasTimeout = 2 * time.Minute
	// extrasPatience is the time that a new definition or webhook has to start serving.
	extrasPatience = 30 * time.Second
)

// applyExtras follows the newest spec and takes no turn in a rollout: the nodes
// may need these objects to become healthy.
func (m *master) applyExtras(ctx context.Context, p *phase.Pass) error {
	if !m.leads(p) {
		m.extras.Forget()
		return nil
	}
	keys, err := m.secrets.Require()
	if err != nil {
		return err
	}
	ref := p.View.Spec.Manifests()
	secrets, err := m.Values(ctx, p, ref)
	if err != nil {
		return err
	}
	change := m.changeExtra(ref)
	if p.ByHand {
		change = p.Change
	}
	outcome := m.extras.Look(ctx, m.Unit, p, string(ref), extrasRecheck, func(ctx context.Context) (bool, error) {
		objects, err := kube.ParseExtras(secrets[ref])
		if err != nil {
			return true, err
		}
		return keys.Kube.KeepExtras(ctx, objects, change)
	})
	switch {
	case ref == "" && !outcome.Value:
		// An API that does not answer is for the health phase to report.
		return nil
	case !outcome.Known:
		return phase.Busy("applying %s", catalog.OptExtraManifests)
	case outcome.Err == nil:
		return nil
	case time.Since(outcome.Failing) < extrasPatience:
		return phase.Waiting("option %s: %v", catalog.OptExtraManifests, outcome.Err)
	}
	return phase.Blocked("option %s: %v", catalog.OptExtraManifests, outcome.Err)
}

// changeExtra keeps work that outlasts its term or its spec from undoing newer work.
func (m *master) changeExtra(ref spec.SecretRef) kube.Changer {
	return func(what string, do func() error) error {
		if m.term.Load() == 0 || m.Store.Ledger().Spec.Manifests() != ref {
			return errors.New("the leader or the option has changed")
		}
		err := do()
		if err == nil {
			m.Log.Info(what, "phase", extrasPhase)
		}
		return err
	}
}

func (m *master) extrasOf(s spec.Spec, given spec.Secrets) ([]kube.Object, error) {
	ref := s.Manifests()
	text, known := given[ref]
	if !known && ref != "" {
		if text, known = m.Held(ref); !known {
			return nil, fmt.Errorf("%s lacks the value of %s", m.Name, catalog.OptExtraManifests)
		}
	}
	objects, err := kube.ParseExtras(text)
	if err != nil {
		return nil, api.Refuse(fmt.Errorf("option %s: %w", catalog.OptExtraManifests, err))
	}
	return objects, nil
}

// checkExtras refuses new manifests that name an add-on.
func (m *master) checkExtras(old, next ledger.Ledger, given spec.Secrets) error {
	if next.Spec.Manifests() == old.Spec.Manifests() {
		return nil
	}
	objects, err := m.extrasOf(next.Spec, given)
	if err != nil {
		return err
	}
	m.applying.Lock()
	defer m.applying.Unlock()
	addons, err := m.renderAddons(next, ledger.AddonsOf(next.Spec))
	for _, o := range objects {
		if indexOf(addons, o) >= 0 {
			return api.Refuse(fmt.Errorf("option %s: %s: %w", catalog.OptExtraManifests, kube.Describe(o), kube.ErrOwn))
		}
	}
	return err
}

// planExtras adds the objects that would change to a plan, by name only.
func (m *master) planExtras(plan *api.Plan, now, next ledger.Ledger, given spec.Secrets) error {
	if next.Spec.Manifests() == now.Spec.Manifests() {
		return nil
	}
	if err := m.checkExtras(now, next, given); err != nil {
		return err
	}
	// An old value that is lost or unusable must not stand in the way of a new one.
	before, _ := m.extrasOf(now.Spec, nil)
	after, err := m.extrasOf(next.Spec, given)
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
