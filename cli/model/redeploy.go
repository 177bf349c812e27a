package model

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"coven/shared/payload"
	"coven/shared/relation"
)

// difference is what a bundle asks for and a model lacks.
type difference struct {
	proposals []relation.Proposal
	units     []addition
	// lines word it for the operator.
	lines []string
}

// addition is new units of one application, with the place of each.
type addition struct {
	app string
	to  []string
}

// differ refuses a bundle that the masters would, so that none is half applied.
func differ(l relation.Ledger, d Deployment) (diff difference, err error) {
	if d.Payload != "" {
		p, err := payload.Open(d.Payload)
		if err == nil && p.ID != l.Spec.Payload {
			err = fmt.Errorf("model %s exists, with another payload; deploy to another model with -m NAME", l.Model)
		}
		if err != nil {
			return diff, err
		}
	}
	want, secrets := d.Bundle.Spec.Seal()
	for _, name := range slices.Sorted(maps.Keys(want.Applications)) {
		app, said := want.Applications[name], len(diff.lines)
		old, exists := l.Spec.Applications[name]
		if old = old.Complete(); !exists || old.Role != app.Role {
			diff.lines = append(diff.lines, "add application "+name)
		}
		for _, key := range slices.Sorted(maps.Keys(old.Options)) {
			if old.Role == app.Role && old.Options[key] != app.Options[key] {
				diff.lines = append(diff.lines, fmt.Sprintf("change %s of %s from %q to %q", key, name, old.Options[key], app.Options[key]))
			}
		}
		if len(diff.lines) > said {
			diff.proposals = append(diff.proposals, relation.Proposal{Configure: &relation.Configuration{App: name, Application: app}, Secrets: secrets})
		}
	}
	for _, r := range want.Relations {
		if !slices.Contains(l.Spec.Relations, r) {
			diff.proposals, diff.lines = append(diff.proposals, relation.Proposal{Relate: &r}), append(diff.lines, "add relation "+r.String())
		}
	}
	diff.addUnits(l, d)
	if _, err := applyAll(l, diff.proposals); err != nil {
		return diff, fmt.Errorf("model %s exists, and cannot follow the bundle: %w; or deploy to another model with -m NAME", l.Model, err)
	}
	return diff, nil
}

// addUnits takes a model's units for the first of the bundle's, whatever their numbers.
func (diff *difference) addUnits(l relation.Ledger, d Deployment) {
	arrivals := plan(d.Bundle)
	alive := func(app string) []relation.Grant {
		return l.Select(func(g relation.Grant) bool { return g.Unit.App() == app && g.Life == relation.Alive })
	}
	// name is what a unit of the bundle is called in the model, or will be.
	name := func(u relation.Unit) relation.Unit {
		have := alive(u.App())
		if u.Number() < len(have) {
			return have[u.Number()].Unit
		}
		return relation.NewUnit(u.App(), l.NextUnit[u.App()]+u.Number()-len(have))
	}
	var first relation.Unit
	places := map[string][]string{}
	for _, a := range arrivals {
		to := newMachine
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

func applyAll(l relation.Ledger, proposals []relation.Proposal) (_ relation.Ledger, err error) {
	for _, p := range proposals {
		if l, err = l.Apply(p); err != nil {
			break
		}
	}
	return l, err
}

// Change has the masters commit changes to the spec, once the machines have what those need.
func (m *Model) Change(ctx context.Context, proposals []relation.Proposal, progress Progress) error {
	o, err := m.ObserveLive(ctx)
	if err != nil {
		return err
	}
	next, err := applyAll(o.Ledger, proposals)
	if err != nil {
		return err
	}
	if next.UsesCeph() && !o.UsesCeph() {
		if err := m.home.checkDriver(next.Spec); err != nil {
			return err
		}
		if err := m.supplyNodes(ctx, o, progress); err != nil {
			return err
		}
	}
	for _, p := range proposals {
		if _, err := m.Propose(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model) redeploy(ctx context.Context, d Deployment, progress Progress) error {
	if _, err := m.Observe(ctx); err != nil {
		return err
	}
	if err := m.Finish(ctx, progress); err != nil {
		return err
	}
	diff, err := differ(m.Ledger(), d)
	if err != nil {
		return err
	}
	if len(diff.lines) == 0 {
		progress.Note("Model " + m.Name + " exists and matches the bundle.")
		return nil
	}
	for _, line := range diff.lines {
		progress.Note("Model " + m.Name + ": " + line)
	}
	if err := m.Change(ctx, diff.proposals, progress); err != nil {
		return err
	}
	for _, a := range diff.units {
		if _, err := m.AddUnits(ctx, a.app, len(a.to), a.to, progress); err != nil {
			return err
		}
	}
	return nil
}
