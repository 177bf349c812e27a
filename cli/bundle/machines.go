package bundle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/juju/charm/v12"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// unit is one unit of the bundle. It goes beside another or on a host.
type unit struct {
	app    string
	number int
	role   catalog.Role
	// at is the placement that the unit follows, if it has one.
	at     position
	beside *unit
	host   *host
}

func (u *unit) String() string { return fmt.Sprintf("%s/%d", u.app, u.number) }

type host struct {
	units  []*unit
	listed bool
	// constraints are as the bundle has them.
	constraints string
}

// place gives every unit a machine. The placements are already checked.
func (pl *placer) place(s spec.Spec) []Machine {
	apps := slices.SortedFunc(maps.Keys(pl.data.Applications), func(a, b string) int {
		return cmp.Or(cmp.Compare(rank(s.Applications[a].Role), rank(s.Applications[b].Role)), strings.Compare(a, b))
	})
	var all []*unit
	units := map[string][]*unit{}
	for _, app := range apps {
		for number := range pl.data.Applications[app].NumUnits {
			units[app] = append(units[app], &unit{app: app, number: number, role: s.Applications[app].Role})
		}
		all = append(all, units[app]...)
	}
	declared := map[string]*host{}
	for id, machine := range pl.data.Machines {
		if declared[id] = new(host); machine != nil {
			declared[id].constraints = machine.Constraints
		}
	}
	for _, app := range apps {
		pl.applyTo(units[app], pl.data.Applications[app].To, units, declared)
	}
	for _, u := range all {
		pl.resolveHost(u)
	}
	all = slices.DeleteFunc(all, func(u *unit) bool { return pl.origins.applications[u.app].builtIn })
	for _, u := range all {
		pl.addToHost(u)
		u.host.constraints = cmp.Or(u.host.constraints, pl.data.Applications[u.app].Constraints)
	}
	for id, h := range declared {
		if len(h.units) == 0 {
			pl.report.warn(pl.origins.machines[id].at, "machine %s is not made, since all that it would hold is built in", id)
		}
	}
	return listMachines(all, units)
}

// rank puts masters first and other nodes next. Ceph comes last, so that its
// overlay changes no other machine's number.
func rank(role catalog.Role) int {
	switch {
	case role == catalog.Master:
		return 0
	case role.IsNode():
		return 1
	case role == catalog.Ceph:
		return 3
	}
	return 2
}

// applyTo applies an application's to list, whose last entry repeats.
func (pl *placer) applyTo(own []*unit, to []string, units map[string][]*unit, declared map[string]*host) {
	next := map[string]int{}
	for i, u := range own {
		if len(to) == 0 {
			u.host = &host{}
			continue
		}
		entry := &to[min(i, len(to)-1)]
		u.at = pl.origins.entries[entry]
		p, _ := charm.ParsePlacement(*entry)
		if p.Application == "" {
			u.host = cmp.Or(declared[p.Machine], &host{})
			continue
		}
		if p.Unit < 0 {
			p.Unit = next[p.Application]
		}
		next[p.Application] = p.Unit + 1
		if targets := units[p.Application]; p.Unit < len(targets) {
			u.beside = targets[p.Unit]
			continue
		}
		u.host = &host{}
		if !pl.origins.applications[u.app].builtIn {
			pl.report.warn(u.at, "%s has too few units for all those of %s, so the rest get new machines", p.Application, u.app)
		}
	}
}

// resolveHost finds the host at the end of a chain of units placed beside each other.
func (pl *placer) resolveHost(u *unit) {
	var chain []*unit
	visited := map[*unit]int{}
	for ; u.host == nil; u = u.beside {
		if start, again := visited[u]; again {
			cycle := append(chain[start:], u)
			at := slices.MaxFunc(cycle, func(a, b *unit) int { return a.at.compare(b.at) }).at
			pl.report.fault(at, "the placements form a cycle, %s; place one of these on a machine or on new",
				strings.Join(names(cycle, (*unit).String), " beside "))
			for _, link := range chain {
				link.host = &host{}
			}
			return
		}
		visited[u], chain = len(chain), append(chain, u)
	}
	for _, link := range chain {
		link.host = u.host
	}
}

// addToHost puts a unit on its host, unless that has no room for its role.
func (pl *placer) addToHost(u *unit) {
	for _, other := range u.host.units {
		limit := ""
		if u.role.IsNode() && other.role.IsNode() {
			limit = "one master or worker"
		} else if u.role == other.role && u.role != "" {
			limit = fmt.Sprintf("one %s unit", u.role)
		}
		if limit != "" {
			pl.report.fault(later(u.at, other.at), "%s and %s would share a machine, which holds only %s; give each unit its own entry in to, or write new",
				other, u, limit)
			return
		}
	}
	u.host.units = append(u.host.units, u)
}

// listMachines orders the hosts by their first unit in all. Units later get their numbers
// in the order of the machines. So before a worker's machine that also holds a unit such as
// e2e/1, it lists the machines that the lower-numbered units of that application have alone.
func listMachines(all []*unit, units map[string][]*unit) []Machine {
	var machines []Machine
	add := func(h *host) {
		if !h.listed {
			h.listed = true
			machines = append(machines, Machine{Units: names(h.units, func(u *unit) string { return u.app }), Constraints: constraintsOf(h.constraints)})
		}
	}
	passed := map[string]int{}
	for _, u := range all {
		for _, sharer := range u.host.units {
			for ; u.role != catalog.Master && !sharer.role.IsNode() && passed[sharer.app] < sharer.number; passed[sharer.app]++ {
				if earlier := units[sharer.app][passed[sharer.app]]; len(earlier.host.units) == 1 {
					add(earlier.host)
				}
			}
		}
		add(u.host)
	}
	return machines
}
