package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"coven/cli/bundle"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/pending"
	"coven/cli/progress"
	"coven/cli/proposal"
	"coven/cli/provider"
	"coven/cli/scale"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
)

// difference is what a bundle asks for and a model lacks.
type difference struct {
	proposal ledger.Proposal
	units    []addition
	// lines describe the difference to the operator, and kept describes what only the model has.
	lines, kept []string
}

// addition is new units of one application, with the place of each.
type addition struct {
	app string
	to  []string
}

// differ compares a bundle with a model. It refuses what the masters would refuse, so that no bundle is half applied.
func differ(l ledger.Ledger, d Deployment, key spec.SecretKey) (diff difference, err error) {
	if d.Payload != "" {
		p, err := payload.Open(d.Payload)
		if err == nil && p.ID != l.Spec.Payload {
			err = fmt.Errorf("model %s exists, with another payload; move it with \"coven upgrade\", or deploy to another model with -m NAME", l.Model)
		}
		if err != nil {
			return diff, err
		}
	}
	// Hosts that are too few for the whole bundle may be enough for what the model lacks.
	if fitted, _, err := d.FitToHosts(); err == nil {
		d = fitted
	}
	if err := d.Bundle.CheckDigests(l.Spec); err != nil {
		return diff, err
	}
	merged, keptOptions := mergeOptions(l, d.Bundle)
	want, secrets := merged.Seal()
	edit := ledger.Edit{Applications: want.Applications, Relations: slices.Concat(l.Spec.Relations, want.Relations)}
	diff.proposal = ledger.KeySecrets(l, ledger.Proposal{Base: l.Spec.Revision, Edit: &edit, Secrets: secrets, FromBundle: d.Bundle.Named}, key)
	// Sets are large, and the masters have those that stay as they are.
	maps.DeleteFunc(diff.proposal.Secrets, func(ref spec.SecretRef, _ string) bool { return l.Spec.Manifests().Has(ref) })
	next, err := ledger.Apply(l, diff.proposal)
	if err != nil {
		return diff, fmt.Errorf("model %s exists, and cannot follow the bundle: %w; or deploy to another model with -m NAME", l.Model, err)
	}
	for _, c := range next.Spec.Diff(l.Spec) {
		diff.lines = append(diff.lines, c.String())
	}
	diff.addUnits(l, d)
	diff.kept = append(keptOptions, surplus(l, d)...)
	return diff, nil
}

// surplus describes what a model has beyond a bundle.
func surplus(l ledger.Ledger, d Deployment) (lines []string) {
	units := map[string]int{}
	for _, g := range l.Select(func(g ledger.Grant) bool { return g.Alive() }) {
		units[g.Unit.App()]++
	}
	for _, a := range plan(d.Bundle) {
		units[a.Unit.App()]--
	}
	for _, name := range slices.Sorted(maps.Keys(l.Spec.Applications)) {
		if _, listed := d.Bundle.Spec.Applications[name]; !listed {
			lines = append(lines, "application "+name)
		} else if units[name] > 0 {
			lines = append(lines, fmt.Sprintf("more units of %s: %d", name, units[name]))
		}
	}
	for _, r := range l.Spec.Relations {
		if !slices.Contains(d.Bundle.Spec.Relations, r) {
			lines = append(lines, "relation "+r.String())
		}
	}
	return lines
}

// addUnits adds the units that the model lacks. The model's units of an application stand
// for the bundle's first ones, whatever their numbers.
func (diff *difference) addUnits(l ledger.Ledger, d Deployment) {
	arrivals := plan(d.Bundle)
	alive := func(app string) []ledger.Grant {
		return l.Select(func(g ledger.Grant) bool { return g.Unit.App() == app && g.Alive() })
	}
	// name is what a unit of the bundle is called in the model, or will be.
	name := func(u ledger.Unit) ledger.Unit {
		have := alive(u.App())
		if u.Number() < len(have) {
			return have[u.Number()].Unit
		}
		return ledger.NewUnit(u.App(), l.NextUnit[u.App()]+u.Number()-len(have))
	}
	var first ledger.Unit
	places := map[string][]string{}
	for _, a := range arrivals {
		to := scale.NewMachine
		if a.Fresh {
			first = a.Unit
		} else {
			to = string(name(first))
		}
		if app := a.Unit.App(); a.Unit.Number() >= len(alive(app)) {
			places[app] = append(places[app], to)
		}
	}
	// Nodes come first, since the others may be placed beside them.
	for _, nodes := range []bool{true, false} {
		for _, app := range slices.Sorted(maps.Keys(places)) {
			if d.Bundle.Spec.Applications[app].Role.IsNode() == nodes {
				diff.units = append(diff.units, addition{app, places[app]})
				diff.lines = append(diff.lines, fmt.Sprintf("add units to %s: %d", app, len(places[app])))
			}
		}
	}
}

func redeploy(ctx context.Context, m *model.Model, d Deployment, progress progress.Reporter) error {
	if err := m.Machines.CheckSource(d.Source); err != nil {
		return err
	}
	if err := m.Machines.Provider.Configure(d.Source, d.Bundle.Constraints); err != nil {
		return err
	}
	if _, err := m.Observe(ctx); err != nil {
		return err
	}
	if err := pending.Finish(ctx, m, progress); err != nil {
		return err
	}
	if err := enrol.AdoptUnknownHosts(ctx, m, d.Source, progress); err != nil {
		return err
	}
	l := ledgerWithSources(ctx, m)
	diff, err := differ(l, keepOwnPool(d, l, m.Machines), secretKey(ctx, m))
	if err != nil {
		return err
	}
	additions, err := assignAdditions(m, d, diff)
	if err != nil {
		return err
	}
	for _, line := range diff.kept {
		progress.Note("Model " + m.Name + " keeps what the bundle lacks: " + line)
	}
	if len(diff.lines) == 0 {
		progress.Note("Model " + m.Name + " exists and matches the bundle.")
		// The bundle may name other options than the last one did, with the same values.
		if next, err := ledger.Apply(m.Ledger(), diff.proposal); err != nil || !next.Founded() || next.Version == m.Ledger().Version {
			return err
		}
		_, err = m.Propose(ctx, diff.proposal)
		return err
	}
	for _, line := range diff.lines {
		progress.Note("Model " + m.Name + ": " + line)
	}
	if err := d.Approve(m, api.LossQuery{Proposal: diff.proposal}); err != nil {
		return err
	}
	if err := proposal.Commit(ctx, m, diff.proposal, progress); err != nil {
		return err
	}
	var misses []error
	for _, a := range additions {
		_, err := scale.AddUnits(ctx, m, a, progress)
		if partial, ok := errors.AsType[enrol.PartialError](err); ok {
			misses = append(misses, partial.Missed)
		} else if err != nil {
			return errors.Join(append(misses, err)...)
		}
	}
	return enrol.Partial(errors.Join(misses...))
}

// assignAdditions gives the missing units their hosts. A host that the bundle's order
// gives to an application goes to it again.
func assignAdditions(m *model.Model, d Deployment, diff difference) (additions []scale.Addition, err error) {
	var apps []string
	for _, a := range diff.units {
		for _, to := range a.to {
			if to == scale.NewMachine {
				apps = append(apps, a.app)
			}
		}
	}
	var assigned []*provider.Host
	if apps != nil && (d.Hosts != nil || m.Machines.NeedsHosts()) {
		if assigned = reassignHosts(d, apps, enrol.FreeHosts(m, m.Ledger(), d.Hosts)); slices.Contains(assigned, nil) {
			return nil, cmp.Or(enrol.CheckApps(d.Hosts, d.Bundle.Spec), enrol.TooFewHosts(apps, assigned))
		}
	}
	for _, a := range diff.units {
		addition := scale.Addition{App: a.app, Units: len(a.to), To: a.to, Source: provider.Source{AcceptNew: d.AcceptNew}}
		for i, h := range assigned {
			if apps[i] == a.app {
				addition.Hosts = append(addition.Hosts, *h)
			}
		}
		additions = append(additions, addition)
	}
	return additions, nil
}

// mergeOptions works out the options that a model has after a bundle is deployed onto it.
// An option that this bundle or the last one names gets this bundle's value, or the default.
// All others keep their values, and kept describes those that differ from a new model's.
// A list of ranges also keeps its value if it has grown beyond the bundle's.
func mergeOptions(l ledger.Ledger, b *bundle.Bundle) (merged spec.Spec, kept []string) {
	merged = b.Spec.WithDefaults()
	for _, name := range slices.Sorted(maps.Keys(merged.Applications)) {
		app, present := merged.Applications[name], l.Spec.Applications[name].Complete()
		if present.Role != app.Role {
			continue
		}
		// A named set may be in only one of the two.
		options := maps.Clone(present.Options)
		maps.Copy(options, app.Options)
		for _, option := range slices.Sorted(maps.Keys(options)) {
			bundles := slices.Contains(b.Named[name], option) || slices.Contains(l.FromBundle[name], option)
			o, _ := catalog.ForRole(app.Role).Option(option)
			if value, now := app.Options[option], present.Options[option]; value != now && (!bundles || o.Extends(now, value)) {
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
