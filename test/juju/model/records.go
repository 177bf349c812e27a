package model

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// records is the controller's database. It knows nothing of running hooks.
type records struct {
	// version is Juju's, and uuid the model's.
	version, uuid string
	// down is set while the controller is stopped.
	down bool

	machines  map[string]*machine
	apps      map[string]*application
	units     map[string]*unit
	relations map[int]*relation
	secrets   map[string]*secret
	counters  map[string]int
}

// count returns the next number of a series, from 0. None is used twice.
func (db *records) count(series string) int {
	db.counters[series]++
	return db.counters[series] - 1
}

func (db *records) unit(name string) (*unit, error) {
	if app, ok := strings.CutSuffix(name, "/leader"); ok && db.apps[app] != nil && db.apps[app].leader != nil {
		return db.apps[app].leader, nil
	}
	if u := db.units[name]; u != nil {
		return u, nil
	}
	return nil, fmt.Errorf("unit %q not found", name)
}

func (db *records) liveApp(name string) (*application, error) {
	switch app := db.apps[name]; {
	case app == nil:
		return nil, fmt.Errorf("application %q not found", name)
	case app.dying:
		return nil, fmt.Errorf("application %q is being removed", name)
	default:
		return app, nil
	}
}

func (db *records) unitsWhere(keep func(*unit) bool) []*unit {
	var units []*unit
	for _, name := range slices.SortedFunc(maps.Keys(db.units), byNumber) {
		if u := db.units[name]; keep(u) {
			units = append(units, u)
		}
	}
	return units
}

func (db *records) unitsOf(app *application) []*unit {
	return db.unitsWhere(func(u *unit) bool { return u.app == app })
}

func (db *records) unitsOn(m *machine) []*unit {
	return db.unitsWhere(func(u *unit) bool { return u.machine == m })
}

func (db *records) addMachine() *machine {
	m := &machine{id: strconv.Itoa(db.count("machine"))}
	db.machines[m.id] = m
	return m
}

func (db *records) addUnit(app *application, m *machine) *unit {
	u := &unit{
		name: fmt.Sprintf("%s/%d", app.name, db.count("unit of "+app.name)), app: app, machine: m,
		ports: ports{}, state: map[string]string{}, views: map[int]*view{}, tracked: map[string]*tracking{},
	}
	u.setWorkload("waiting", "waiting for machine")
	db.units[u.name] = u
	return u
}

// condemn marks an application, its units and its relations as dying.
func (db *records) condemn(app *application) {
	app.dying = true
	for _, u := range db.unitsOf(app) {
		u.dying = true
	}
	for _, r := range db.relationsOf(app) {
		r.dying = true
	}
}
