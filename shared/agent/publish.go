package agent

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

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
	// a message to every unit, so in a large model there is progressPerUnit for each of them.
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
	// held is the newest progress that is not published yet, and due publishes it.
	held *relation.Record
	due  *time.Timer
}

// progress tells of a change that is about to be made. Of a run of quick ones, only some are told.
func (p *publisher) progress(r relation.Record, s relation.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last().Status.State != relation.Maintenance {
		p.tell(r, s)
		return
	}
	if p.held == nil {
		p.due = time.AfterFunc(progressGap(len(p.unit.Store.Ledger().Grants)), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.held != nil {
				p.tell(*p.held, p.held.Status)
			}
		})
	}
	r.Status = s
	p.held = &r
}

// report publishes the outcome of a pass.
func (p *publisher) report(r relation.Record, s relation.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tell(r, s)
}

// drop forgets the progress that is held.
func (p *publisher) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = nil
}

func (p *publisher) tell(r relation.Record, s relation.Status) {
	if p.held != nil {
		p.held = nil
		p.due.Stop()
	}
	if err := p.publish(r, s); err != nil {
		p.unit.Log.Error("cannot publish the unit's record", "error", err)
	}
}

// last is the store's copy. That has the highest counter known, also one that
// peers remember and a restored disk does not.
func (p *publisher) last() relation.Record { return p.unit.Store.View().Records[p.unit.Name] }

// own is what the unit has said since its agent started.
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
	r.Conditions = fit(r.Conditions)
	if reflect.DeepEqual(r, last) {
		u.published.Store(&r)
		return nil
	}
	if s.State != last.Status.State || s.Phase != last.Status.Phase {
		r.Status.Since = time.Now().UTC().Truncate(time.Second)
	}
	r.Counter++
	signed, err := r.Sign(u.Store.Model(), u.key)
	if err != nil {
		return err
	}
	// A full disk must not keep the unit from saying so. If the counter is lost
	// with the write, gossip brings it back.
	if err := host.Save(u.Path(recordFile), []ledger.Signed{signed}); err != nil {
		u.Log.Error("cannot store the unit's record", "error", err)
	}
	if err := statusLogOf(u).add(r.Status, time.Now()); err != nil {
		u.Log.Error("cannot store the unit's status log", "error", err)
	}
	u.published.Store(&r)
	notify(fmt.Sprintf("STATUS=%s: %s", s.State, s.Message))
	return u.Store.MergeRecord(signed)
}
