package agent

import (
	"cmp"
	"context"
	"sync"
	"time"

	"coven/shared/agent/phase"
)

const (
	choreTimeout = time.Minute
	choreRetry   = 5 * time.Second
)

// Job is a step that may take long, such as a call to a server that is away.
// It runs beside the passes, so that it holds up no repair.
type Job[T any] struct {
	// Timeout bounds a try, and Retry is the pause after a failure. Zero suits a single call.
	Timeout, Retry time.Duration

	mu      sync.Mutex
	running bool
	inputs  string
	ended   time.Time
	last    Outcome[T]
}

// Outcome is how a chore last ended.
type Outcome[T any] struct {
	// Known is false until it has ended once for these inputs.
	Known bool
	Value T
	Err   error
	// FailingSince is when the first of a run of failures began.
	FailingSince time.Time
}

// Poll returns the last outcome for the inputs. It starts do if that outcome is
// missing, older than period or a failure, and wakes the unit when do has ended.
func (c *Job[T]) Poll(ctx context.Context, u *Unit, p *phase.Pass, inputs string, period time.Duration, do func(context.Context) (T, error)) Outcome[T] {
	if p.ByHand {
		value, err := do(ctx)
		return Outcome[T]{Known: true, Value: value, Err: err}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if inputs != c.inputs {
		c.inputs, c.last = inputs, Outcome[T]{}
	}
	if c.last.Err != nil {
		period = cmp.Or(c.Retry, choreRetry)
	}
	if !c.running && (!c.last.Known || time.Since(c.ended) >= period) {
		c.running = true
		u.chores.Go(func() { c.run(u, inputs, do) })
	}
	return c.last
}

// Reset drops the last outcome.
func (c *Job[T]) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inputs, c.last = "", Outcome[T]{}
}

func (c *Job[T]) run(u *Unit, inputs string, do func(context.Context) (T, error)) {
	ctx, cancel := context.WithTimeout(u.life, cmp.Or(c.Timeout, choreTimeout))
	defer cancel()
	began := time.Now()
	value, err := do(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running = false; inputs == c.inputs {
		if c.last.Err == nil {
			c.last.FailingSince = began
		}
		c.ended, c.last = time.Now(), Outcome[T]{Known: true, Value: value, Err: err, FailingSince: c.last.FailingSince}
	}
	u.Wake()
}
