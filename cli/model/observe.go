package model

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/format"
	"coven/shared/ledger"
	"coven/shared/relation"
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
	var removed atomic.Pointer[error]
	ask := func(grants []ledger.Grant) {
		pending += len(grants)
		for _, g := range grants {
			go func() {
				if s, err := m.Client.View(asking, api.PeerOf(g)); err == nil {
					// A master's restore may have made new keys. If this is refused, so is the merge below.
					if g.Role == catalog.Master {
						_ = m.Store.MergeRestored(s.Ledger)
					}
					answers <- &s
				} else {
					if api.IsRemoved(err) {
						removed.Store(&err)
					}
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
				if o.Reachable == nil && traits.MastersTimeout > stragglerTimeout {
					timer.Reset(stragglerTimeout)
				}
				// In a partition, the side that sees more units is believed.
				if len(s.Reachable) > len(o.Reachable) {
					o.Reachable = s.Reachable
				}
			}
			if pending == 0 && o.Reachable == nil {
				ask(others)
				others = nil
			}
		case <-timer.C:
			if timer.Reset(stragglerTimeout); o.Reachable != nil {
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
	if refusal := removed.Load(); refusal != nil && o.Reachable == nil {
		return o, *refusal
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
		if err != nil || len(o.Reachable) > 0 {
			return o, err
		}
		if time.Now().After(deadline) {
			return o, fmt.Errorf("no unit of model %s answers; %s", m.Name, o.Remedy)
		}
	}
}

// Observation is the model as its units see it.
type Observation struct {
	View relation.View
	// Reachable lists the units that answer gossip. It is empty if no unit could be
	// reached, and the view is then the last that the folder has.
	Reachable []ledger.Unit
	Machines  []provider.Machine
	// Provider is the name of the model's provider.
	Provider string
	// Remedy is what to try if no unit answers.
	Remedy string
	// Unfinished is set while a command has work left on the machines.
	Unfinished bool
}

// Lost reports whether a unit is silent.
func (o Observation) Lost(unit ledger.Unit) bool {
	g, _ := o.View.Grant(unit)
	machine, known := o.Machine(g.Machine)
	return !slices.Contains(o.Reachable, unit) || known && !machine.Running
}

// Silent reports whether a machine has units, and all of them are lost.
func (o Observation) Silent(machine string) bool {
	units := o.UnitsOn(machine)
	return len(units) > 0 && !slices.ContainsFunc(units, func(g ledger.Grant) bool { return !o.Lost(g.Unit) })
}

// Machine returns the machine of that number.
func (o Observation) Machine(id string) (provider.Machine, bool) {
	return provider.Find(o.Machines, id)
}

// Leading returns an application's leader: the elected master, or in any other
// application, where leading means nothing, the unit with the lowest number.
func (o Observation) Leading(app string) (ledger.Unit, bool) {
	if o.View.Spec.Applications[app].Role == catalog.Master {
		r, ok := o.View.Leader()
		return r.Unit, ok && !o.Lost(r.Unit)
	}
	for _, g := range o.View.Grants {
		if g.Unit.App() == app {
			return g.Unit, true
		}
	}
	return "", false
}

// Resolve finds the unit that an operator means by APP/NUMBER or APP/leader.
func (o Observation) Resolve(name string) (ledger.Grant, error) {
	if app := ledger.Unit(name).App(); name == app+"/leader" {
		if _, err := o.View.Application(app); err != nil {
			return ledger.Grant{}, err
		}
		unit, ok := o.Leading(app)
		if !ok {
			return ledger.Grant{}, fmt.Errorf("%s has no leader now; name a unit by its number", app)
		}
		name = string(unit)
	}
	unit, err := ledger.ParseUnit(name)
	if err != nil {
		return ledger.Grant{}, err
	}
	return o.View.Find(unit)
}

// DepartureOf tells what a departing unit's removal is waiting for.
func (o Observation) DepartureOf(unit ledger.Unit) string {
	return o.View.Departure(unit, o.Lost)
}

// UnitsOn lists a machine's units.
func (o Observation) UnitsOn(machine string) []ledger.Grant {
	return o.View.Select(func(g ledger.Grant) bool { return g.Machine == machine })
}

// ResolveMachine finds the machine that an operator means by its number, or by
// one of its units.
func (o Observation) ResolveMachine(name string) (string, error) {
	if strings.Contains(name, "/") {
		g, err := o.Resolve(name)
		return g.Machine, err
	}
	if _, ok := o.Machine(name); !ok {
		return "", fmt.Errorf("model %s has no machine %q; give a unit such as worker/0, or a machine's number from \"coven status\"", o.View.Model, name)
	}
	return name, nil
}
