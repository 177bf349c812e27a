package model

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/format"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

const (
	// PollEvery is the pause between two looks at the cluster.
	PollEvery = 250 * time.Millisecond
	// stragglerTimeout is how long the others have once one unit has answered.
	stragglerTimeout = 300 * time.Millisecond
	// maxAsked bounds the units besides the masters that an observation asks.
	maxAsked = 64
)

// Observe asks the masters what they know, and the other units if no master
// answers at once. All answers are signed, so they can be merged.
func (m *Model) Observe(ctx context.Context) (Observation, error) {
	masters := m.Ledger().Masters()
	others := m.Ledger().Select(func(g ledger.Grant) bool { return g.Role != catalog.Master })
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	others = others[:min(len(others), maxAsked)]

	traits := m.Machines.Provider.Traits()
	asking, cancel := context.WithTimeout(ctx, traits.CallTimeout)
	defer cancel()
	answers, pending := make(chan *api.Snapshot, len(masters)+len(others)), 0
	ask := func(grants []ledger.Grant) {
		pending += len(grants)
		for _, g := range grants {
			go func() {
				if s, err := m.Client.View(asking, api.PeerOf(g)); err == nil {
					answers <- &s
				} else {
					answers <- nil
				}
			}()
		}
	}
	ask(masters)
	var o Observation
	for timer := time.NewTimer(traits.MastersTimeout); pending > 0; {
		select {
		case s := <-answers:
			if pending--; s != nil {
				if err := m.merge(s.Batch); err != nil {
					return o, err
				}
				if o.Alive == nil && traits.MastersTimeout > stragglerTimeout {
					timer.Reset(stragglerTimeout)
				}
				// In a partition, the side that sees more units is believed.
				if len(s.Alive) > len(o.Alive) {
					o.Alive = s.Alive
				}
			}
			if pending == 0 && o.Alive == nil {
				ask(others)
				others = nil
			}
		case <-timer.C:
			if timer.Reset(stragglerTimeout); o.Alive != nil {
				cancel()
			} else {
				ask(others)
				others = nil
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return o, err
	}
	// The folder's copy is only a cache, and a full disk is when status is needed most.
	err := m.saveView()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, format.ErrNewer) {
		return o, err
	}
	o.View, o.Unfinished, o.Provider = m.Store.View(), m.Unfinished(), m.Machines.Name()
	o.Remedy = m.Machines.Provider.Remedy(o.View.Ledger)
	o.Machines, err = m.Machines.List(ctx)
	return o, err
}

// ObserveLive is Observe for a command that acts on who is alive, and so cannot
// make do with the folder's copy.
func (m *Model) ObserveLive(ctx context.Context) (Observation, error) {
	for deadline := time.Now().Add(10 * time.Second); ; waiting.Sleep(ctx, PollEvery) {
		o, err := m.Observe(ctx)
		if err != nil || len(o.Alive) > 0 {
			return o, err
		}
		if time.Now().After(deadline) {
			return o, fmt.Errorf("no unit of model %s answers; %s", m.Name, o.Remedy)
		}
	}
}
