package install

import (
	"context"
	"errors"
	"fmt"
	"time"

	"coven/shared/waiting"
)

const (
	// steadyFor is how long a new program must keep working to pass its trial.
	steadyFor = 2 * time.Second
	pollEvery = 250 * time.Millisecond
)

// TrialError says that a new program does not work, so trying the same file again is of no use.
type TrialError struct{ error }

func (e TrialError) Unwrap() error { return e.error }

// replace swaps a program in one rename, and keeps it only if try passes.
// Otherwise it puts the old one back, and tries that. The swap itself disturbs no process.
func (m Machine) replace(ctx context.Context, p Program, try func(context.Context) error) error {
	// An interrupt must not leave an unproven program behind.
	undo := context.WithoutCancel(ctx)
	if err := m.stage(ctx, p); err != nil {
		_, cleaning := m.step(undo, nil, "discard", p)
		return fmt.Errorf("%w; %s is as it was", errors.Join(err, cleaning), p.Name)
	}
	_, err := m.step(ctx, nil, "swap", p)
	if err == nil {
		err = try(ctx)
	}
	if err == nil {
		_, err = m.step(undo, nil, "keep", p)
		return err
	}
	err = fmt.Errorf("the new %s did not come up: %w", p.Name, verdict(ctx, err))
	if _, failure := m.step(undo, nil, "revert", p); failure != nil {
		return fmt.Errorf("%w\nThe old one cannot be put back: %w", err, failure)
	}
	if failure := try(undo); failure != nil {
		return fmt.Errorf("%w\nThe old one is back in place, but does not come up either: %w", err, failure)
	}
	return fmt.Errorf("%w\nThe old one is back, and runs", err)
}

// stage copies a program beside the live one and runs it once, because a node's
// services cannot start without the agent's program.
func (m Machine) stage(ctx context.Context, p Program) error {
	sum, err := p.digest()
	if err == nil {
		err = m.send(ctx, "receive", p, nil)
	}
	if err != nil {
		return err
	}
	if _, err := m.step(ctx, nil, "verify", p, sum); err != nil {
		return fmt.Errorf("cannot run %s on machine %s: %w", p.Source, m.ID, verdict(ctx, err))
	}
	return nil
}

// verdict blames the new program for an error, unless the caller was interrupted.
func verdict(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	return TrialError{err}
}

// awaitSteady waits until check has passed for steadyFor. errExited ends the wait at once.
func awaitSteady(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	deadline := time.Now().Add(timeout)
	for good := (time.Time{}); ; {
		switch err := check(ctx); {
		case errors.Is(err, errExited):
			return err
		case err != nil && time.Now().After(deadline):
			return fmt.Errorf("after %s, %w", timeout, err)
		case err != nil:
			good = time.Time{}
		case good.IsZero():
			good = time.Now()
		case time.Since(good) >= steadyFor:
			return nil
		}
		if !waiting.Sleep(ctx, pollEvery) {
			return ctx.Err()
		}
	}
}
