package model

import (
	"maps"
	random "math/rand/v2"
	"slices"
	"time"

	"github.com/juju/charm/v12"
)

type kind string

const (
	install               kind = "install"
	leaderElected         kind = "leader-elected"
	leaderSettingsChanged kind = "leader-settings-changed"
	configChanged         kind = "config-changed"
	start                 kind = "start"
	upgradeCharm          kind = "upgrade-charm"
	updateStatus          kind = "update-status"
	secretChanged         kind = "secret-changed"
	stop                  kind = "stop"
	remove                kind = "remove"
	created               kind = "relation-created"
	joined                kind = "relation-joined"
	changed               kind = "relation-changed"
	departed              kind = "relation-departed"
	broken                kind = "relation-broken"
)

type hook struct {
	kind     kind
	relation *relation
	// remote is a unit, and empty in a hook about the remote application.
	remote, departing string
	secret            string
	// version is that of the bag or the secret, and config the options, when
	// the hook began.
	version int
	config  charm.Settings
}

func (h hook) name(u *unit) string {
	if h.relation == nil {
		return string(h.kind)
	}
	return h.relation.endpoint(u.app) + "-" + string(h.kind)
}

// scheduler decides which hook a unit runs next, as Juju's unit agent does.
type scheduler struct {
	records *records
	// dice is nil in the plain order.
	dice *random.Rand
}

// chance is true once in n times, and never in the plain order.
func (s *scheduler) chance(n int) bool { return s.dice != nil && s.dice.IntN(n) == 0 }

// pick returns the first item, or any when hooks are shuffled.
func pick[T any](s *scheduler, items []T) T {
	if s.dice == nil {
		return items[0]
	}
	return items[s.dice.IntN(len(items))]
}

// Next starts what a unit has to do now, or returns nil.
func (s *State) Next(name string) *Context {
	u := s.records.units[name]
	if u == nil {
		return nil
	}
	job, hooks := s.scheduler.due(u)
	locks := job == nil || !job.parallel
	if job == nil && len(hooks) == 0 || locks && !s.scheduler.mayLock(u) {
		return nil
	}
	var c *Context
	if job != nil {
		u.jobs = u.jobs[1:]
		c = s.begin(u, job.hook, job)
	} else {
		c = s.begin(u, s.scheduler.prepare(u, pick(s.scheduler, hooks)), nil)
	}
	if locks {
		u.machine.holder, u.machine.last = c, u
	}
	return c
}

// mayLock has the units of a machine take turns.
func (s *scheduler) mayLock(u *unit) bool {
	waiting := func(other *unit) bool { return other != u && s.busy(other) }
	m := u.machine
	return m.holder == nil && (m.last != u || !slices.ContainsFunc(s.records.unitsOn(m), waiting))
}

func (s *scheduler) busy(u *unit) bool {
	job, hooks := s.due(u)
	return job != nil || len(hooks) > 0
}

// due returns the job that is next, or else the hooks that may be, in the
// priorities of Juju's unit agent. That agent does one thing at a time, so even
// a parallel action holds up the hooks of its own unit.
func (s *scheduler) due(u *unit) (*Job, []hook) {
	if s.records.down || !u.machine.on || u.running != nil {
		return nil, nil
	}
	if u.failed == nil {
		if hooks := s.urgent(u); len(hooks) > 0 {
			return nil, hooks
		}
	}
	switch {
	case len(u.jobs) > 0:
		return u.jobs[0], nil
	case u.failed != nil:
		return nil, nil
	}
	return nil, s.ordinary(u)
}

func only(k kind) []hook { return []hook{{kind: k}} }

// urgent returns the hooks that come before actions and juju-exec.
func (s *scheduler) urgent(u *unit) []hook {
	switch {
	case u.queued != nil:
		return []hook{*u.queued}
	case !u.installed:
		return only(install)
	case u.rebooted && !u.stopped:
		return only(start)
	case u.dying:
		return nil
	}
	var hooks []hook
	for _, id := range sortedKeys(u.views) {
		if r := s.records.relations[id]; !u.views[id].created && !r.dying {
			hooks = append(hooks, hook{kind: created, relation: r})
		}
	}
	switch leads := u.app.leader == u; {
	case len(hooks) > 0:
		return hooks
	case leads && !u.toldLeader:
		return only(leaderElected)
	case !leads && !u.toldFollower && s.records.version == Juju3:
		return only(leaderSettingsChanged)
	}
	for _, id := range sortedKeys(u.tracked) {
		if sec := s.records.secrets[id]; sec != nil && s.records.mayRead(u, sec) && sec.latest > max(u.tracked[id].revision, u.tracked[id].told) {
			hooks = append(hooks, hook{kind: secretChanged, secret: id})
		}
	}
	return hooks
}

func (s *scheduler) ordinary(u *unit) []hook {
	var hooks []hook
	for _, id := range sortedKeys(u.views) {
		hooks = append(hooks, relationHooks(u, s.records.relations[id])...)
	}
	switch {
	case u.dying && len(hooks) > 0:
		return hooks
	case u.dying && u.started && !u.stopped:
		return only(stop)
	case u.dying:
		return only(remove)
	case u.revision != u.app.revision:
		return only(upgradeCharm)
	case !u.started || !maps.Equal(u.config, u.charm.settings(u.app.options)):
		return only(configChanged)
	}
	for _, h := range u.spare {
		if h.relation == nil || mayRepeat(u, h) {
			hooks = append(hooks, h)
		}
	}
	return hooks
}

// relationHooks lists the hooks of one relation that may be next. Each could be
// the first that the agent hears of.
func relationHooks(u *unit, r *relation) []hook {
	v := u.views[r.id]
	if v.justJoined != "" {
		return []hook{{kind: changed, relation: r, remote: v.justJoined}}
	}
	var hooks []hook
	members := r.members(u)
	for _, name := range slices.SortedFunc(maps.Keys(v.members), byNumber) {
		if !slices.Contains(members, name) {
			h := hook{kind: departed, relation: r, remote: name, departing: name}
			if u.dying {
				h.departing = u.name
			}
			hooks = append(hooks, h)
		}
	}
	if u.dying || r.dying {
		if len(hooks) == 0 && !r.peer() {
			return []hook{{kind: broken, relation: r}}
		}
		return hooks
	}
	if v.app != r.bags[r.remote(u.app).name].version {
		hooks = append(hooks, hook{kind: changed, relation: r})
	}
	for _, name := range members {
		if seen, known := v.members[name]; !known {
			hooks = append(hooks, hook{kind: joined, relation: r, remote: name})
		} else if seen != r.bags[name].version {
			hooks = append(hooks, hook{kind: changed, relation: r, remote: name})
		}
	}
	return hooks
}

func mayRepeat(u *unit, h hook) bool {
	v := u.views[h.relation.id]
	if v == nil || v.justJoined != "" || h.relation.dying {
		return false
	}
	_, member := v.members[h.remote]
	return member || h.remote == ""
}

func (h hook) same(other hook) bool {
	return h.kind == other.kind && h.relation == other.relation && h.remote == other.remote
}

func (u *unit) addSpare(h hook) {
	if !slices.ContainsFunc(u.spare, h.same) {
		u.spare = append(u.spare, h)
	}
}

// prepare does what the agent does just before a hook.
func (s *scheduler) prepare(u *unit, h hook) hook {
	u.queued = nil
	u.spare = slices.DeleteFunc(u.spare, h.same)
	switch h.kind {
	case install:
		u.charm, u.revision = u.app.charm, u.app.revision
		if !u.setStatus {
			u.setWorkload("maintenance", "installing charm software")
		}
	case upgradeCharm:
		u.charm, u.revision = u.app.charm, u.app.revision
	case configChanged:
		h.config = u.charm.settings(u.app.options)
	case secretChanged:
		if sec := s.records.secrets[h.secret]; sec != nil {
			h.version = sec.latest
		}
	case joined, changed:
		if h.remote == "" {
			h.version = h.relation.bags[h.relation.remote(u.app).name].version
		} else {
			h.version = h.relation.bags[h.remote].version
		}
	case stop:
		u.setWorkload("maintenance", "stopping charm software")
	case remove:
		u.setWorkload("maintenance", "cleaning up prior to charm deletion")
	}
	return h
}

// record notes that a hook has run, or is skipped.
func (s *scheduler) record(u *unit, h hook) {
	switch h.kind {
	case install:
		u.installed = true
	case leaderElected:
		u.toldLeader = u.app.leader == u
	case leaderSettingsChanged:
		u.toldFollower = true
	case configChanged:
		u.config = h.config
		if !u.started {
			u.queued = &hook{kind: start}
		}
	case start:
		u.started, u.rebooted = true, false
		if !u.setStatus {
			u.setWorkload("unknown", "")
		}
	case upgradeCharm:
		u.queued = &hook{kind: configChanged}
	case secretChanged:
		u.tracked[h.secret].told = h.version
	case stop:
		u.stopped = true
		u.setWorkload("maintenance", "")
	case remove:
		u.removed = true
	case created, joined, changed, departed, broken:
		recordRelation(u, h)
	}
}

func recordRelation(u *unit, h hook) {
	v := u.views[h.relation.id]
	switch {
	case h.kind == created:
		v.created = true
	case h.kind == joined:
		v.members[h.remote], v.justJoined = h.version, h.remote
	case h.kind == changed && h.remote == "":
		v.app = h.version
	case h.kind == changed:
		v.members[h.remote], v.justJoined = h.version, ""
	case h.kind == departed:
		delete(v.members, h.remote)
	case h.kind == broken:
		delete(u.views, h.relation.id)
		delete(h.relation.scope, u.name)
	}
}

// addNoise queues hooks for which nothing has changed, seldom enough that a
// unit still comes to rest.
func (s *scheduler) addNoise(u *unit, after hook) {
	if s.chance(8) {
		u.addSpare(hook{kind: updateStatus})
	}
	if s.chance(12) {
		u.addSpare(hook{kind: configChanged})
	}
	if after.kind == changed && s.chance(6) {
		u.addSpare(after)
	}
}

// Lag is how long an agent should wait before it next looks for work, so that
// units overtake each other.
func (s *State) Lag() time.Duration {
	switch {
	case s.scheduler.chance(12):
		return time.Duration(s.scheduler.dice.Int64N(int64(3 * time.Second)))
	case s.scheduler.chance(2):
		return time.Duration(s.scheduler.dice.Int64N(int64(200 * time.Millisecond)))
	}
	return 0
}
