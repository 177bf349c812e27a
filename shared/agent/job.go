package agent

import (
	"cmp"
	"context"
	"sync"
	"time"

	"coven/shared/agent/phase"
)

const (
	jobTimeout       = time.Minute
	jobRetryInterval = 5 * time.Second
)

// Jobs owns the goroutines that run beside the passes. They end with the daemon, which waits for them.
type Jobs struct {
	// daemon is the context of the running daemon.
	daemon  context.Context
	running sync.WaitGroup
	wake    func()
}

// Daemon returns the context that ends with the daemon, for work that outlasts its caller.
func (j *Jobs) Daemon() context.Context { return j.daemon }

// Job is a step that may take long, such as a call to a server that is away.
// It runs beside the passes, so that it holds up no repair.
type Job[T any] struct {
	// Timeout bounds a try, and Retry is the pause after a failure. The defaults suit a single call.
	Timeout, Retry time.Duration

	mu      sync.Mutex
	running bool
	inputs  string
	ended   time.Time
	last    Outcome[T]
}

// Outcome is how a job last ended.
type Outcome[T any] struct {
	// Known is false until it has ended once for these inputs.
	Known bool
	Value T
	Err   error
	// FailingSince is when the first of the consecutive failures began.
	FailingSince time.Time
}

// Poll returns the last outcome for the inputs. It starts do if that outcome is
// missing, older than period or a failure, and wakes the unit when do has ended.
func (j *Job[T]) Poll(ctx context.Context, jobs *Jobs, p *phase.Pass, inputs string, period time.Duration, do func(context.Context) (T, error)) Outcome[T] {
	if p.ByHand {
		value, err := do(ctx)
		return Outcome[T]{Known: true, Value: value, Err: err}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if inputs != j.inputs {
		j.inputs, j.last = inputs, Outcome[T]{}
	}
	if j.last.Err != nil {
		period = cmp.Or(j.Retry, jobRetryInterval)
	}
	if !j.running && (!j.last.Known || time.Since(j.ended) >= period) {
		j.running = true
		jobs.running.Go(func() { j.run(jobs, inputs, do) })
	}
	return j.last
}

// Reset drops the last outcome.
func (j *Job[T]) Reset() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inputs, j.last = "", Outcome[T]{}
}

func (j *Job[T]) run(jobs *Jobs, inputs string, do func(context.Context) (T, error)) {
	ctx, cancel := context.WithTimeout(jobs.daemon, cmp.Or(j.Timeout, jobTimeout))
	defer cancel()
	began := time.Now()
	value, err := do(ctx)
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running = false; inputs == j.inputs {
		if j.last.Err == nil {
			j.last.FailingSince = began
		}
		j.ended, j.last = time.Now(), Outcome[T]{Known: true, Value: value, Err: err, FailingSince: j.last.FailingSince}
	}
	jobs.wake()
}
