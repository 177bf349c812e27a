// Package phase describes a role as a list of named steps, and runs them.
//
// A phase observes, says what it would change, and changes it. It is safe to
// repeat and safe to kill at any point. It does not wait: when something is not
// there yet it returns Waiting, and the whole list runs again.
package phase

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"coven/shared/suggest"
)

// Phase is a step, or a group of steps.
type Phase struct {
	Name    string
	Summary string
	// Run is nil for a group.
	Run    func(ctx context.Context, p *Pass) error
	Phases []Phase
	// NonBlocking marks a step that later ones do not need. If it fails they still run,
	// so that one lasting fault does not end all repair.
	NonBlocking bool
	// Always marks a check that runs even after an earlier step has stopped the pass.
	Always bool
	// Quiet marks a step whose changes are logged but not published. It is for steps that react
	// to other units: otherwise every unit would gossip about every unit that comes or goes.
	Quiet bool
	// BeforeSetup marks a step at the head of the list that needs no setup, and runs before that is read.
	BeforeSetup bool
	// Renders marks a step whose files or restarts follow from the pass's Spec and
	// Setup. A dry run of these steps is the plan, so in a dry run they must not wait
	// for the effect of a change.
	Renders bool
	// Flags names the settings that the step reads.
	Flags []string
}

// Flatten lists every phase with its path as its name, groups before their steps.
func Flatten(phases []Phase) []Phase {
	var all []Phase
	for _, p := range phases {
		all = append(all, p)
		for _, sub := range Flatten(p.Phases) {
			sub.Name = p.Name + "/" + sub.Name
			all = append(all, sub)
		}
	}
	return all
}

// Select returns the steps under only (all of them if it is empty), without
// those under skip. An unknown name is an error.
func Select(phases []Phase, only string, skip []string) ([]Phase, error) {
	all := Flatten(phases)
	var names []string
	for _, p := range all {
		names = append(names, p.Name)
	}
	wanted := skip
	if only != "" {
		wanted = append([]string{only}, skip...)
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no phase %q; %s", name, suggest.Hint(name, names))
		}
	}
	return slices.DeleteFunc(all, func(p Phase) bool {
		return p.Run == nil || only != "" && !isUnder(p.Name, only) || Skips(skip, p.Name)
	}), nil
}

// Uninterrupted returns steps that fail if their context ended while they ran. A step that
// is cut off cannot look at the machine, and may take that for having nothing left to do.
func Uninterrupted(steps []Phase) []Phase {
	wrapped := slices.Clone(steps)
	for i, step := range steps {
		wrapped[i].Run = func(ctx context.Context, p *Pass) error { return cmp.Or(step.Run(ctx, p), ctx.Err()) }
	}
	return wrapped
}

// Skips reports whether a list of phases to leave out has a step, or its group.
func Skips(skip []string, step string) bool {
	return slices.ContainsFunc(skip, func(group string) bool { return isUnder(step, group) })
}

func isUnder(step, group string) bool { return step == group || strings.HasPrefix(step, group+"/") }
