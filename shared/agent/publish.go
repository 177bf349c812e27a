package agent

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"coven/shared/agent/api"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
)

const (
	// These keep a record well under relation.MaxRecordBytes. The first conditions share
	// maxCauses bytes; each one after that keeps its code and the start of its cause.
	maxMessage, maxCause, maxFix = 2000, 1200, 300
	maxCauses, shortCause        = 3000, 100
	maxConditions                = 16
	// progressEvery spaces out the records of a unit that is busy. Each costs a write and
	// a message to every unit, so a large model adds progressPerUnit for each unit.
	progressEvery, progressPerUnit, progressLimit = 250 * time.Millisecond, 200 * time.Millisecond, 30 * time.Second
	smallModel                                    = 4
)

func progressGap(units int) time.Duration {
	return min(progressEvery+time.Duration(max(0, units-smallModel))*progressPerUnit, progressLimit)
}

// publisher is the one writer of the unit's record.
type publisher struct {
	unit *Unit

	mu sync.Mutex
	// pending is the newest progress that is not published yet, and timer publishes it.
	pending *relation.Record
	timer   *time.Timer
}

// progress publishes a change that is about to be made. Changes in quick succession are coalesced.
func (p *publisher) progress(r relation.Record, s relation.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last().Status.State != relation.Maintenance {
		p.publishNow(r, s)
		return
	}
	if p.pending == nil {
		p.timer = time.AfterFunc(progressGap(len(p.unit.Replica.Ledger().Grants)), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.pending != nil {
				p.publishNow(*p.pending, p.pending.Status)
			}
		})
	}
	r.Status = s
	p.pending = &r
}

// report publishes the outcome of a pass.
func (p *publisher) report(r relation.Record, s relation.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.publishNow(r, s)
}

// drop forgets the progress that is pending.
func (p *publisher) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = nil
}

func (p *publisher) publishNow(r relation.Record, s relation.Status) {
	if p.pending != nil {
		p.pending = nil
		p.timer.Stop()
	}
	if err := p.publish(r, s); err != nil {
		p.unit.Log.Error("cannot publish the unit's record", "error", err)
	}
}

// last returns the store's copy of the record. That has the highest counter known, also one that
// peers remember and a restored disk does not.
func (p *publisher) last() relation.Record { return p.unit.Replica.View().Records[p.unit.Name] }

// own returns the last record that the unit has published since its agent started.
func (u *Unit) own() relation.Record { return *cmp.Or(u.published.Load(), new(relation.Record)) }

func clip(text string, limit int) string {
	text = strings.ReplaceAll(text, "\n", "; ")
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "")
}

// fit sorts conditions, and shortens them to fit in a record.
func fit(conditions health.List) (fitted health.List) {
	used := 0
	for _, c := range conditions.Sorted()[:min(len(conditions), maxConditions)] {
		if c.Cause, c.Fix = clip(c.Cause, maxCause), clip(c.Fix, maxFix); used > maxCauses {
			c.Cause, c.Fix = clip(c.Cause, shortCause), ""
		}
		used += len(c.Cause) + len(c.Fix)
		fitted = append(fitted, c)
	}
	return fitted
}

// publish signs and gossips the record, if it differs from the last.
func (p *publisher) publish(r relation.Record, s relation.Status) error {
	u, last := p.unit, p.last()
	s.Message, s.Since = clip(s.Message, maxMessage), last.Status.Since
	r.APIVersion, r.Status, r.Counter = last.APIVersion, s, last.Counter
	u.Metrics.conditions.Store(new(r.Health()))
	r.Conditions = fit(r.Conditions)
	if reflect.DeepEqual(r, last) {
		u.published.Store(&r)
		return nil
	}
	if s.State != last.Status.State || s.Phase != last.Status.Phase {
		r.Status.Since = time.Now().UTC().Truncate(time.Second)
	}
	r.Counter++
	signed, err := r.Sign(u.Replica.Store.Model(), u.key)
	if err != nil {
		return err
	}
	// A full disk must not keep the unit from reporting it. If the counter is lost
	// with the write, gossip brings it back.
	if err := host.Save(u.Path(recordFile), []ledger.Signed{signed}); err != nil {
		u.Log.Error("cannot store the unit's record", "error", err)
	}
	if err := statusLogOf(u).add(r.Status, time.Now()); err != nil {
		u.Log.Error("cannot store the unit's status log", "error", err)
	}
	u.published.Store(&r)
	notify(fmt.Sprintf("STATUS=%s: %s", s.State, s.Message))
	return u.Replica.Store.MergeRecord(signed)
}

const (
	keptStatuses = 200
	// keptInARow bounds the entries in a row that have one state and one phase. A
	// failure whose message changes with each try would otherwise push out all else.
	keptInARow = 5
)

// statusLog is the path of the file in which a unit keeps its past statuses.
type statusLog string

func statusLogOf(u *Unit) statusLog { return statusLog(u.Path("status-log.json")) }

// add stores a status, unless it is the same as the last. A damaged file starts anew.
func (l statusLog) add(s relation.Status, now time.Time) error {
	past, err := host.LoadCache[[]api.PastStatus](string(l))
	if err != nil {
		return err
	}
	// Save leaves alone a file that would not change.
	return host.Save(string(l), withStatus(past, api.PastStatus{Time: now.UTC().Truncate(time.Second), State: s.State, Phase: s.Phase, Message: s.Message}))
}

func (l statusLog) route() Route {
	return Route{"GET " + api.StatusLogPath, Operators, JSON(func(context.Context, Caller, struct{}) ([]api.PastStatus, error) {
		return host.LoadOptional[[]api.PastStatus](string(l))
	})}
}

// withStatus returns the log with next at its end. Of many consecutive entries with one
// state and phase, it keeps the first few and the newest.
func withStatus(past []api.PastStatus, next api.PastStatus) []api.PastStatus {
	row := 0
	for _, p := range slices.Backward(past) {
		if p.State != next.State || p.Phase != next.Phase {
			break
		}
		row++
	}
	switch {
	case row > 0 && past[len(past)-1].Message == next.Message:
		return past
	case row >= keptInARow:
		past = past[:len(past)-1]
	}
	return append(past[max(0, len(past)-keptStatuses+1):], next)
}
