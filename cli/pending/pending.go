// Package pending does the work on machines that follows a change to the ledger: it installs the
// agents of new units, and cleans the machines of removed ones. A command writes that work into the
// model's folder first, so the next command can finish what a killed one left.
package pending

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/ledger"
)

// Finish completes the work of commands that were killed or did not wait.
func Finish(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	if !m.Unfinished() {
		return nil
	}
	return m.Exclusive(ctx, progress, func() error { return finish(ctx, m, progress) })
}

// FinishThen runs f under the model's lock, after finishing what earlier commands left.
// What cannot be finished gets a warning, and does not keep f from running.
func FinishThen(ctx context.Context, m *model.Model, progress progress.Reporter, f func() error) error {
	return m.Exclusive(ctx, progress, func() error {
		if err := finish(ctx, m, progress); err != nil {
			progress.Note("WARNING " + err.Error())
		}
		return f()
	})
}

func finish(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	if !m.Unfinished() {
		return nil
	}
	// Only etcd can say that a unit was not admitted.
	if slices.ContainsFunc(m.State.Arrivals, func(a model.Arrival) bool { _, granted := m.Ledger().Grant(a.Unit); return !granted }) {
		if _, err := m.Propose(ctx, ledger.Proposal{}); err != nil {
			return fmt.Errorf("cannot finish an earlier command: %w", err)
		}
	}
	return errors.Join(Arrivals(ctx, m, progress), Departures(ctx, m, progress))
}
