package offsite

import (
	"context"
	"fmt"
	"sync"
	"time"

	"coven/shared/ledger"
	"coven/shared/waiting"
)

// pollEvery is how often the leader looks at the clock and at the options.
const pollEvery = time.Second

// inputsOf sums up all that decides where, when and how the leader sends. When it changes, the leader tries at once.
func inputsOf(l ledger.Ledger) string {
	options := l.Spec.Backups()
	return fmt.Sprint(options.Destination, options.Credentials, options.CA, options.Interval, l.Spec.Pulls(), l.Cluster, l.Keys.LastReplaced())
}

// Serve is the leader's duty. It keeps the schedule until ctx ends.
func (s *Sender) Serve(ctx context.Context) {
	var (
		inputs   string
		next     time.Time
		failures int
	)
	for waiting.Sleep(ctx, pollEvery) {
		l := s.Ledger()
		if now := inputsOf(l); now != inputs {
			inputs, next, failures = now, time.Time{}, 0
		}
		options := l.Spec.Backups()
		if !options.Destination.IsSet() || time.Now().Before(next) {
			continue
		}
		o, err := s.tryUntilChanged(ctx, l)
		if ctx.Err() != nil || inputsOf(s.Ledger()) != inputs {
			continue
		}
		if err != nil {
			failures++
			next = time.Now().Add(retryAfter(failures, options.Interval))
		} else {
			failures, next = 0, time.Now().Add(untilDue(o.last, options.Interval, time.Now()))
		}
		if failures == 1 {
			s.Log.Warn("cannot take the scheduled backup", "error", err)
		}
		s.update(options.Destination, func(st *state) { st.failure = err })
		s.Wake()
	}
	// Another master takes over, and reports how its own tries go.
	s.update(s.Ledger().Spec.Backups().Destination, func(st *state) { *st = state{seen: st.seen} })
}

// tryUntilChanged gives up a try when its inputs change, so that a store that hangs does not hold up the option that mends it.
func (s *Sender) tryUntilChanged(ctx context.Context, l ledger.Ledger) (outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		for waiting.Sleep(ctx, pollEvery) {
			if inputsOf(s.Ledger()) != inputsOf(l) {
				cancel()
			}
		}
	})
	return s.try(ctx, l, false)
}
