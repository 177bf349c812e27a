package model

import (
	"maps"
	"slices"
)

// settle does all that Juju does without running a hook. It follows each change.
func (s *State) settle() {
	if s.records.down {
		return
	}
	for _, u := range s.records.unitsWhere(func(u *unit) bool { return u.running == nil && u.failed == nil }) {
		switch {
		case u.removed, u.dying && !u.installed && u.queued == nil:
			s.drop(u)
		case u.installed && !u.dying && u.machine.on && u.queued == nil:
			s.records.enterScopes(u)
		}
	}
	maps.DeleteFunc(s.records.relations, func(_ int, r *relation) bool { return r.dying && len(r.scope) == 0 })
	for _, name := range sortedKeys(s.records.apps) {
		app := s.records.apps[name]
		if app.dying && len(s.records.unitsOf(app)) == 0 && len(s.records.relationsOf(app)) == 0 {
			delete(s.records.apps, name)
			s.records.dropSecrets(name)
		}
		s.keepLeader(app)
	}
}

// drop forgets a unit, and the machine that it leaves empty.
func (s *State) drop(u *unit) {
	s.journal.logf("%s is gone", u.name)
	s.interrupt(u, "the unit is removed")
	delete(s.records.units, u.name)
	for _, r := range s.records.relations {
		delete(r.scope, u.name)
	}
	s.records.dropSecrets(u.name)
	if u.app.leader == u {
		u.app.leader = nil
	}
	if !s.KeepMachines && len(s.records.unitsOn(u.machine)) == 0 {
		delete(s.records.machines, u.machine.id)
	}
}

// keepLeader replaces a leader that is gone or lost. A dying one keeps its lease.
func (s *State) keepLeader(app *application) {
	old := app.leader
	if old != nil && (old.fitness() >= fitDying || old.running != nil) {
		return
	}
	units := s.records.unitsOf(app)
	best := unfit
	for _, u := range units {
		best = max(best, u.fitness())
	}
	if best == unfit {
		return
	}
	s.crown(pick(s.scheduler, slices.DeleteFunc(units, func(u *unit) bool { return u.fitness() < best })))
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
	s.journal.logf("%s leads", u.name)
}
