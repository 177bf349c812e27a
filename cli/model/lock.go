package model

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"coven/cli/progress"
)

// lock keeps other commands from making or removing the model's machines.
func (m *Model) lock(ctx context.Context, progress progress.Reporter) (unlock func(), err error) {
	lock := flock.New(m.Path(lockFile))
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

// CreateLocked makes the model's folder if need be, and keeps other commands from changing its machines.
func (m *Model) CreateLocked(ctx context.Context, progress progress.Reporter) (unlock func(), err error) {
	if err := os.MkdirAll(m.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the folder of model %s: %w", m.Name, err)
	}
	return m.lock(ctx, progress)
}

// Locked runs f as the only command that works on the machines, with the privileges that this needs.
func (m *Model) Locked(ctx context.Context, progress progress.Reporter, f func() error) error {
	return m.Machines.Enter(ctx, func() error {
		unlock, err := m.lock(ctx, progress)
		if err != nil {
			return err
		}
		defer unlock()
		return f()
	})
}

// Exclusive is Locked, and first reads the folder again, as the last command left it.
func (m *Model) Exclusive(ctx context.Context, progress progress.Reporter, f func() error) error {
	return m.Locked(ctx, progress, func() error {
		if err := m.Load(); err != nil {
			return err
		}
		return f()
	})
}
