package model

import (
	"maps"
	"slices"
)

// settle does all that Juju does without running a hook. It follows each change.
func (s *State) settle() {
	if s.down {
		return
	}
	for _, u := range s.unitsWhere(func(u *unit) bool { return u.running == nil && u.failed == nil }) {
		switch {
		case u.removed, u.dying && !u.installed && u.queued == nil:
			s.drop(u)
		case u.installed && !u.dying && u.machine.on && u.queued == nil:
			s.enterScopes(u)
		}
	}
	maps.DeleteFunc(s.relations, func(_ int, r *relation) bool { return r.dying && len(r.scope) == 0 })
	for _, name := range sortedKeys(s.apps) {
		app := s.apps[name]
		if app.dying && len(s.unitsOf(app)) == 0 && len(s.relationsOf(app)) == 0 {
			delete(s.apps, name)
			s.dropSecrets(name)
		}
		s.keepLeader(app)
	}
}

// drop forgets a unit, and the machine that it leaves empty.
func (s *State) drop(u *unit) {
	s.logf("%s is gone", u.name)
	s.interrupt(u, "the unit is removed")
	delete(s.units, u.name)
	for _, r := range s.relations {
		delete(r.scope, u.name)
	}
	s.dropSecrets(u.name)
	if u.app.leader == u {
		u.app.leader = nil
	}
	if !s.KeepMachines && len(s.unitsOn(u.machine)) == 0 {
		delete(s.machines, u.machine.id)
	}
}

// keepLeader replaces a leader that is gone or lost. A dying one keeps its lease.
func (s *State) keepLeader(app *application) {
	old := app.leader
	if old != nil && (old.fitness() >= fitDying || old.running != nil) {
		return
	}
	units := s.unitsOf(app)
	best := unfit
	for _, u := range units {
		best = max(best, u.fitness())
	}
	if best == unfit {
		return
	}
	s.crown(pick(s, slices.DeleteFunc(units, func(u *unit) bool { return u.fitness() < best })))
}

type fitness int

const (
	unfit fitness = iota
	fitDying
	fitLater
	fitNow
)

// fitness says how well a unit can claim the leader's lease.
func (u *unit) fitness() fitness {
	switch {
	case u.machine.provisioned() && !u.machine.on:
		return unfit
	case u.dying:
		return fitDying
	case !u.machine.on:
		return fitLater
	}
	return fitNow
}

func (s *State) crown(u *unit) {
	old := u.app.leader
	if old == u {
		return
	}
	if old != nil {
		old.toldLeader, old.toldFollower = false, false
		if old.running != nil {
			old.running.follower = true
		}
	}
	u.app.leader = u
	s.logf("%s leads", u.name)
}
