package deploy

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"coven/cli/bundle"
	"coven/cli/model"
	"coven/cli/proposal"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// mergeOptions works out the options that a model has after a bundle is deployed onto it.
// An option that this bundle or the last one names gets this bundle's value, or the default.
// All others keep their values, and kept describes those that differ from a new model's.
func mergeOptions(l ledger.Ledger, b *bundle.Bundle) (merged spec.Spec, kept []string) {
	merged = b.Spec.WithDefaults()
	for _, name := range slices.Sorted(maps.Keys(merged.Applications)) {
		app, present := merged.Applications[name], l.Spec.Applications[name].Complete()
		if present.Role != app.Role {
			continue
		}
		for _, option := range slices.Sorted(maps.Keys(app.Options)) {
			bundles := slices.Contains(b.Named[name], option) || slices.Contains(l.FromBundle[name], option)
			if !bundles && app.Options[option] != present.Options[option] {
				app.Options[option] = present.Options[option]
				kept = append(kept, fmt.Sprintf("option %s of %s", option, name))
			}
		}
	}
	return merged, kept
}

// ledgerWithSources completes FromBundle from the history, for a model that was
// deployed before Coven kept that list. With no history, every option stays.
func ledgerWithSources(ctx context.Context, m *model.Model) ledger.Ledger {
	l := m.Ledger()
	if _, tracked := l.FromBundle[l.Spec.MasterApp()]; tracked || !l.Founded() {
		return l
	}
	if history, err := proposal.History(ctx, m); err == nil {
		names := unchangedSinceDeploy(history.Revisions())
		maps.Copy(names, l.FromBundle)
		l.FromBundle = names
	}
	return l
}

// unchangedSinceDeploy names the options that the first bundle set, and that
// nothing has changed since. A later revision may be a bundle's or an operator's.
func unchangedSinceDeploy(history []ledger.Revision) ledger.OptionNames {
	names := ledger.OptionNames{}
	if len(history) == 0 || history[0].Spec.Revision != 1 {
		return names
	}
	for name, app := range history[0].Spec.Applications {
		for _, o := range catalog.ForRole(app.Role).Options {
			value, stored := app.Options[o.Name]
			changed := func(r ledger.Revision) bool { return r.Spec.Applications[name].Options[o.Name] != value }
			if stored && value != o.Default && value != o.Inherited() && !slices.ContainsFunc(history, changed) {
				names[name] = append(names[name], o.Name)
			}
		}
	}
	return names
}

// secretKey returns the key with which to compare secret values to the ledger's references.
// It is nil if no master gives it, and values then count as changed unless the references are plain.
func secretKey(ctx context.Context, m *model.Model) spec.SecretKey {
	if m.State.SecretKey == nil && len(m.Ledger().SecretRefs()) > 0 {
		m.State.SecretKey, _ = api.AskMasters(m.Store.View(), func(master api.Peer) (spec.SecretKey, error) {
			ctx, cancel := context.WithTimeout(ctx, m.Machines.Provider.Traits().CallTimeout)
			defer cancel()
			return m.Client.SecretKey(ctx, master)
		})
	}
	return m.State.SecretKey
}
