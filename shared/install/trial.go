package install

import (
	"context"
	"errors"
	"fmt"
	"strings"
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

var errExited = errors.New("it exited")

// serviceState is what systemd reports of a service.
type serviceState struct{ sub, pid, restarts string }

func (s serviceState) running() bool { return s.sub == "running" }

func (m Machine) service(ctx context.Context, name string) (s serviceState, err error) {
	out, err := m.Run(ctx, nil, "systemctl", "show", "--property=SubState,MainPID,NRestarts", name)
	for line := range strings.Lines(string(out)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "SubState":
			s.sub = value
		case "MainPID":
			s.pid = value
		case "NRestarts":
			s.restarts = value
		}
	}
	return s, err
}

// checkAlive returns errExited if a service has exited since the restart step started it.
func (m Machine) checkAlive(ctx context.Context, name string) error {
	switch s, err := m.service(ctx, name); {
	case err != nil:
		return err
	case s.sub == "dead":
		// The start is queued, and the count is still that of the last run.
		return fmt.Errorf("%s has not started", name)
	case s.sub == "auto-restart" || s.sub == "failed" || s.restarts != "0":
		return fmt.Errorf("%w: %s", errExited, m.lastError(ctx, name))
	}
	return nil
}

// lastError is the last error that a service's program logged, or else its last line.
func (m Machine) lastError(ctx context.Context, name string) string {
	// The log only adds detail, so a failure to read it is ignored.
	out, _ := m.Run(ctx, nil, "journalctl", "--output=cat", "--lines=200", "--quiet", "_SYSTEMD_UNIT="+name)
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	for i := len(lines) - 1; i >= 0; i-- {
		if strings.HasPrefix(lines[i], "ERROR ") || strings.HasPrefix(lines[i], "panic: ") {
			return strings.TrimPrefix(lines[i], "ERROR ")
		}
	}
	return lines[len(lines)-1]
}
