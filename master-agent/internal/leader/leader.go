// Package leader elects one of the masters, and runs a list of duties on it.
package leader

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

const (
	retryEvery = 200 * time.Millisecond
	// Rounds of the duties come every idleEvery, or every busyEvery while work is under way.
	// A change in the cluster starts one sooner, but not within minPause of the last.
	idleEvery, busyEvery, minPause = 5 * time.Second, 500 * time.Millisecond, 50 * time.Millisecond
	roundTimeout                   = 20 * time.Second
)

// Duty is a part of the leader's work. It has one of the two functions.
type Duty struct {
	Name string
	// Serve runs from the election until the leader gives up the lead.
	Serve func(context.Context)
	// Round is called again and again, after the Round of the duties before it.
	Round func(context.Context, *Round) error
}

// Round is one run through the duties.
type Round struct {
	// Lost reports whether a unit is missing from gossip.
	Lost func(ledger.Unit) bool
	// Retry is set by a duty whose obstacle may pass without any change that would start a round.
	Retry bool
	Report
}

// Report is what the duties wait for. The leader publishes it in its record.
type Report struct {
	Departures []relation.Progress
	Rollout    relation.Waits
}

// Election has a master stand for election, and do the duties while it leads.
type Election struct {
	Unit         *agent.Unit
	Secrets      *secrets.Holder
	Connectivity *Connectivity
	// Duties makes the duties of one term. wake starts a round soon.
	Duties func(keys *secrets.Keys, wake func()) []Duty

	// term is not zero while this master leads.
	term   atomic.Int64
	report atomic.Pointer[Report]
}

// Leading reports whether this master leads.
func (e *Election) Leading() bool { return e.term.Load() > 0 }

// Leads reports whether a pass does the leader's part. An operator may have any master do it.
func (e *Election) Leads(p *phase.Pass) bool { return p.ByHand || e.Leading() }

// Publish adds the leader's term and report to the master's side of the peers relation.
func (e *Election) Publish(bag *relation.PeersBag) {
	bag.Term = e.term.Load()
	if r := e.report.Load(); r != nil {
		bag.Departures, bag.Rollout = r.Departures, r.Rollout
	}
}

// Run follows the ledger in etcd and stands for election, until ctx ends.
func (e *Election) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	e.Unit.Replica.Store.Listen(func(relation.Update) { waiting.Nudge(changed) })
	var wg sync.WaitGroup
	repeat := func(what string, f func(*secrets.Keys, *etcd.Client) error) {
		wg.Go(func() {
			for waiting.Sleep(ctx, retryEvery) {
				keys, own, err := e.Secrets.OwnEtcd()
				if err == nil {
					err = f(keys, own)
				}
				if err != nil {
					e.Unit.Log.Debug("cannot "+what, "error", err)
				}
			}
		})
	}
	wg.Go(func() { e.Connectivity.watch(ctx) })
	repeat("follow the ledger", func(_ *secrets.Keys, own *etcd.Client) error { return own.WatchLedger(ctx, e.Unit.Replica.Accept) })
	repeat("stand for election", func(keys *secrets.Keys, own *etcd.Client) error {
		if !e.mayLead() {
			return nil
		}
		return own.Lead(ctx, e.Unit.Name, func(ctx context.Context, term int64) {
			if e.mayLead() {
				e.lead(ctx, term, e.Duties(keys, func() { waiting.Nudge(changed) }), changed)
			}
		})
	})
	wg.Wait()
}

// Lost returns a test of whether a unit is missing from gossip at this moment.
func (e *Election) Lost() func(ledger.Unit) bool {
	alive := sets.New(e.Unit.Reachable()...)
	return func(unit ledger.Unit) bool { return !alive.Has(unit) }
}

func (e *Election) mayLead() bool {
	// A master that does not understand the ledger could commit nothing, and would act on only a part of it.
	return e.Unit.Replica.Store.Outdated() == nil && e.Connectivity.better.Load() == nil && MayLead(e.Unit.Replica.View(), e.Unit.Name, etcd.Folder{}.Data(), e.Lost(), time.Now())
}

func (e *Election) lead(ctx context.Context, term int64, duties []Duty, changed <-chan struct{}) {
	e.Unit.Log.Info("lead the masters", "term", term)
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	e.term.Store(term)
	e.Unit.Wake()
	defer func() {
		e.term.Store(0)
		e.report.Store(nil)
		e.Unit.Wake()
		cancel()
		wg.Wait()
	}()
	for _, d := range duties {
		if d.Serve != nil {
			wg.Go(func() { d.Serve(ctx) })
		}
	}
	for said := ""; e.mayLead(); {
		busy, err := e.round(ctx, duties)
		if err != nil && err.Error() != said && ctx.Err() == nil {
			e.Unit.Log.Warn("cannot do the leader's duties", "error", err)
		}
		said = fmt.Sprint(err)
		pause := idleEvery
		if busy || err != nil {
			pause = busyEvery
		}
		if !waiting.Sleep(ctx, minPause) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(pause):
		}
	}
}

func (e *Election) round(ctx context.Context, duties []Duty) (busy bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	var r Round
	for _, d := range duties {
		if d.Round == nil {
			continue
		}
		r.Lost = e.Lost()
		if failure := d.Round(ctx, &r); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", d.Name, failure))
		}
	}
	if old := e.report.Swap(&r.Report); old == nil || !reflect.DeepEqual(*old, r.Report) {
		e.Unit.Wake()
	}
	rollout := e.Unit.Replica.Ledger().Rollout
	return r.Retry || r.Rollout.Keys.Cause != "" || len(r.Departures) > 0 || r.Rollout.Addons != "" || len(rollout.Turns) > 0 || rollout.Trial != nil, err
}
