package model

import (
	"fmt"
	"slices"
	"strings"

	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Observation is the model as its units see it.
type Observation struct {
	View relation.View
	// Alive lists the units that answer gossip. It is empty if no unit could be
	// reached, and the view is then the last that the folder has.
	Alive    []ledger.Unit
	Machines []provider.Machine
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
	return !slices.Contains(o.Alive, unit) || known && !machine.Running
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
