package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/juju/charm/v12"
)

var errRelated = errors.New("the relation already exists")

type end struct {
	app *application
	charm.Relation
}

type relation struct {
	id int
	// ends has one entry in a peer relation.
	ends  []end
	dying bool
	// scope holds the units that have entered and not yet left.
	scope map[string]*unit
	// bags is by unit or application, and outlives the units.
	bags map[string]*bag
}

type bag struct {
	data    map[string]string
	version int
}

// view is what a unit's agent has told its charm of a relation.
type view struct {
	created bool
	// members holds the version of each remote unit's bag, and app that of the
	// remote application's.
	members map[string]int
	app     int
	// justJoined is owed relation-changed before any other hook of the relation.
	justJoined string
	// cache holds the members' bags as last read.
	cache map[string]map[string]string
}

func (r *relation) peer() bool { return len(r.ends) == 1 }

func (r *relation) endpoint(app *application) string {
	if r.ends[0].app == app {
		return r.ends[0].Name
	}
	return r.ends[1].Name
}

func (r *relation) remote(app *application) *application {
	if r.ends[0].app == app {
		return r.ends[len(r.ends)-1].app
	}
	return r.ends[0].app
}

func (r *relation) idFor(app *application) string { return fmt.Sprintf("%s:%d", r.endpoint(app), r.id) }

// members lists the units that u should see. A dying unit is announced as
// departed at once, although it stays in scope for its own hooks.
func (r *relation) members(u *unit) []string {
	var names []string
	for name, other := range r.scope {
		if other != u && other.app == r.remote(u.app) && !other.dying && !r.dying && !u.dying {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, byNumber)
	return names
}

// merged returns data with changes applied. An empty value deletes.
func merged(data, changes map[string]string) map[string]string {
	all := maps.Clone(data)
	for key, value := range changes {
		if all[key] = value; value == "" {
			delete(all, key)
		}
	}
	return all
}

// write reports whether the bag's content changed.
func (b *bag) write(changes map[string]string) bool {
	data := merged(b.data, changes)
	if maps.Equal(data, b.data) {
		return false
	}
	b.data = data
	b.version++
	return true
}

func (db *records) relationsOf(app *application) []*relation {
	var found []*relation
	for _, id := range sortedKeys(db.relations) {
		if r := db.relations[id]; slices.ContainsFunc(r.ends, func(e end) bool { return e.app == app }) {
			found = append(found, r)
		}
	}
	return found
}

func (db *records) addRelation(ends ...end) {
	r := &relation{id: db.count("relation"), ends: ends, scope: map[string]*unit{}, bags: map[string]*bag{}}
	for _, e := range ends {
		r.bags[e.app.name] = &bag{data: map[string]string{}}
	}
	db.relations[r.id] = r
}

func (db *records) relationsAt(e end) []*relation {
	return slices.DeleteFunc(db.relationsOf(e.app), func(r *relation) bool { return r.endpoint(e.app) != e.Name })
}

func (db *records) addPeerRelations(app *application) {
	peers := app.charm.Meta().Peers
	for _, name := range sortedKeys(peers) {
		if e := (end{app, peers[name]}); len(db.relationsAt(e)) == 0 {
			db.addRelation(e)
		}
	}
}

func (db *records) enterScopes(u *unit) {
	for _, r := range db.relationsOf(u.app) {
		if r.dying || u.views[r.id] != nil || !u.charm.hasEndpoint(r.endpoint(u.app)) {
			continue
		}
		address := u.machine.link.Address.Addr().String()
		data := map[string]string{"ingress-address": address, "egress-subnets": address + "/32"}
		if db.version == Juju3 {
			data["private-address"] = address
		}
		r.scope[u.name], r.bags[u.name] = u, &bag{data: data}
		u.views[r.id] = &view{members: map[string]int{}, cache: map[string]map[string]string{}}
	}
}

// Integrate relates two applications, each given as app or app:endpoint.
func (s *State) Integrate(a, b string) error {
	defer s.settle()
	return s.records.integrate(a, b)
}

func (db *records) integrate(a, b string) error {
	ends, existing, err := db.match(a, b)
	switch {
	case err != nil:
		return err
	case existing != nil:
		return fmt.Errorf("cannot relate %s and %s: %w", a, b, errRelated)
	}
	for _, e := range ends {
		if e.Limit > 0 && len(db.relationsAt(e)) >= e.Limit {
			return fmt.Errorf("cannot relate %s and %s: %s:%s has a limit of %d", a, b, e.app.name, e.Name, e.Limit)
		}
	}
	db.addRelation(ends...)
	return nil
}

// RemoveRelation makes a relation dying.
func (s *State) RemoveRelation(a, b string) error {
	defer s.settle()
	_, r, err := s.records.match(a, b)
	if err != nil {
		return err
	}
	if r == nil {
		return fmt.Errorf("%s and %s are not related", a, b)
	}
	r.dying = true
	return nil
}

// match finds the one way to relate a and b, and the relation if it exists.
func (db *records) match(a, b string) ([]end, *relation, error) {
	left, errLeft := db.ends(a)
	right, errRight := db.ends(b)
	if err := errors.Join(errLeft, errRight); err != nil {
		return nil, nil, err
	}
	var pairs [][]end
	for _, l := range left {
		for _, r := range right {
			if l.app != r.app && l.Interface == r.Interface && l.Role != r.Role {
				pairs = append(pairs, []end{l, r})
			}
		}
	}
	if len(pairs) != 1 {
		return nil, nil, fmt.Errorf("%s and %s can be related in %d ways, not in one", a, b, len(pairs))
	}
	for _, r := range db.relationsAt(pairs[0][0]) {
		if slices.Contains(db.relationsAt(pairs[0][1]), r) {
			return pairs[0], r, nil
		}
	}
	return pairs[0], nil, nil
}

func (db *records) ends(spec string) ([]end, error) {
	name, endpoint, _ := strings.Cut(spec, ":")
	app, err := db.liveApp(name)
	if err != nil {
		return nil, err
	}
	var ends []end
	for _, r := range app.charm.Meta().CombinedRelations() {
		if r.Role != charm.RolePeer && (endpoint == "" || endpoint == r.Name) {
			ends = append(ends, end{app, r})
		}
	}
	return ends, nil
}
