package checks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"coven/shared/waiting"

	"golang.org/x/sync/errgroup"
)

const (
	// callTimeout is the minimum timeout of one API call or stream. A call that hangs is then retried.
	callTimeout = 15 * time.Second
	firstPause  = 100 * time.Millisecond
	longPause   = 500 * time.Millisecond
	// noticeEvery is how often a check that has not passed says why.
	noticeEvery = 10 * time.Second
	// parallelism is how many nodes one check works on at a time.
	parallelism = 5
)

type step = func(context.Context) error

// retry repeats try until it succeeds. At the timeout it returns the error of the last complete try, since an
// interrupted one only reports the deadline.
func retry(ctx context.Context, timeout time.Duration, try func(context.Context) error, notice func(error)) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var cause error
	noticed := time.Now()
	for pause := firstPause; !expired(bounded); pause = min(pause+firstPause, longPause) {
		err := try(bounded)
		if err == nil {
			return nil
		}
		if cause == nil || !expired(bounded) {
			cause = err
		}
		if time.Since(noticed) >= noticeEvery {
			notice(cause)
			noticed = time.Now()
		}
		waiting.Sleep(bounded, pause)
	}
	switch {
	case cause == nil:
		return fmt.Errorf("interrupted: %w", context.Cause(bounded))
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted (%w) while waiting: %w", context.Cause(ctx), cause)
	}
	return fmt.Errorf("after %s: %w", timeout, cause)
}

// expired also looks at the clock, because a connection's deadline can fire just
// before that of its context.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// inOrder joins steps into one try function. Each retry resumes at the step that failed.
func inOrder(steps ...func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		for ; len(steps) > 0; steps = steps[1:] {
			if err := steps[0](ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

// lazily builds a try function at its first try, when the checks that it needs have passed.
func lazily(build func() step) step {
	built := sync.OnceValue(build)
	return func(ctx context.Context) error { return built()(ctx) }
}

// forEachPod returns a try function that tests the pods that have not passed yet. pods is a function, because
// checks are built before the pods exist.
func forEachPod(pods func() []pod, test func(context.Context, pod) error) func(context.Context) error {
	passed := map[pod]bool{}
	return func(ctx context.Context) error {
		list := pods()
		errs := make([]error, len(list))
		var group errgroup.Group
		group.SetLimit(parallelism)
		for i, p := range list {
			if !passed[p] {
				group.Go(func() error {
					errs[i] = test(ctx, p)
					return nil
				})
			}
		}
		_ = group.Wait() // The errors are in errs.
		for i, p := range list {
			passed[p] = errs[i] == nil
		}
		return errors.Join(errs...)
	}
}
