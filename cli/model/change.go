package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"coven/cli/progress"
	"coven/shared/ledger"
)

// lock keeps other commands from making or removing the model's machines.
func (m *Model) lock(ctx context.Context, progress progress.Reporter) (unlock func(), err error) {
	lock := flock.New(m.path(lockFile))
	held, err := lock.TryLock()
	if err == nil && !held {
		progress.Note("Waiting for another command that is changing model " + m.Name)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock model %s: %w", m.Name, err)
	}
	// Closing the file frees the lock, whatever Unlock reports.
	return func() { _ = lock.Unlock() }, nil
}

// locked runs f as the only command that works on the machines, with root at hand.
func (m *Model) locked(ctx context.Context, progress progress.Reporter, f func() error) error {
	return m.Machines.Enter(ctx, func() error {
		unlock, err := m.lock(ctx, progress)
		if err != nil {
			return err
		}
		defer unlock()
		return f()
	})
}

// exclusive is locked, on the folder as the last command left it.
func (m *Model) exclusive(ctx context.Context, progress progress.Reporter, f func() error) error {
	return m.locked(ctx, progress, func() error {
		if err := m.load(); err != nil {
			return err
		}
		return f()
	})
}

// change is exclusive, after finishing what earlier commands left. What cannot
// be finished does not stand in the way of f.
func (m *Model) change(ctx context.Context, progress progress.Reporter, f func() error) error {
	return m.exclusive(ctx, progress, func() error {
		if err := m.finish(ctx, progress); err != nil {
			progress.Note("WARNING " + err.Error())
		}
		return f()
	})
}

// unfinished reports whether there is work on the machines that can be done now.
func (m *Model) unfinished() bool {
	return len(m.state.Arrivals) > 0 || slices.ContainsFunc(m.state.Departures, func(d departure) bool { return m.Ledger().IsRevoked(d.Unit) })
}

// Finish completes the work of commands that were killed or did not wait.
func (m *Model) Finish(ctx context.Context, progress progress.Reporter) error {
	if !m.unfinished() {
		return nil
	}
	return m.exclusive(ctx, progress, func() error { return m.finish(ctx, progress) })
}

func (m *Model) finish(ctx context.Context, progress progress.Reporter) error {
	if !m.unfinished() {
		return nil
	}
	// Only etcd can say that a unit was not admitted.
	if slices.ContainsFunc(m.state.Arrivals, func(a arrival) bool { _, granted := m.Ledger().Grant(a.Unit); return !granted }) {
		if _, err := m.Propose(ctx, ledger.Proposal{}); err != nil {
			return fmt.Errorf("cannot finish an earlier command: %w", err)
		}
	}
	return errors.Join(m.settleArrivals(ctx, progress), m.settleDepartures(ctx, progress))
}
