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
func (r *reader) place(data *charm.BundleData, s spec.Spec) []Machine {
	apps := slices.SortedFunc(maps.Keys(data.Applications), func(a, b string) int {
		return cmp.Or(cmp.Compare(rank(s.Applications[a].Role), rank(s.Applications[b].Role)), strings.Compare(a, b))
	})
	var all []*unit
	units := map[string][]*unit{}
	for _, app := range apps {
		for number := range data.Applications[app].NumUnits {
			units[app] = append(units[app], &unit{app: app, number: number, role: s.Applications[app].Role})
		}
		all = append(all, units[app]...)
	}
	declared := map[string]*host{}
	for id, machine := range data.Machines {
		if declared[id] = new(host); machine != nil {
			declared[id].constraints = machine.Constraints
		}
	}
	for _, app := range apps {
		r.direct(units[app], data.Applications[app].To, units, declared)
	}
	for _, u := range all {
		r.follow(u)
	}
	all = slices.DeleteFunc(all, func(u *unit) bool { return r.origins.applications[u.app].builtIn })
	for _, u := range all {
		r.admit(u)
		u.host.constraints = cmp.Or(u.host.constraints, data.Applications[u.app].Constraints)
	}
	for id, h := range declared {
		if len(h.units) == 0 {
			r.warn(r.origins.machines[id].at, "machine %s is not made, since all that it would hold is built in", id)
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

// direct applies an application's to list, whose last entry repeats.
func (r *reader) direct(own []*unit, to []string, units map[string][]*unit, declared map[string]*host) {
	next := map[string]int{}
	for i, u := range own {
		if len(to) == 0 {
			u.host = &host{}
			continue
		}
		entry := &to[min(i, len(to)-1)]
		u.at = r.origins.entries[entry]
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
		if !r.origins.applications[u.app].builtIn {
			r.warn(u.at, "%s has too few units for all those of %s, so the rest get new machines", p.Application, u.app)
		}
	}
}

// follow finds the host at the end of a chain of units placed beside each other.
func (r *reader) follow(u *unit) {
	var chain []*unit
	visited := map[*unit]int{}
	for ; u.host == nil; u = u.beside {
		if start, again := visited[u]; again {
			cycle := append(chain[start:], u)
			at := slices.MaxFunc(cycle, func(a, b *unit) int { return a.at.compare(b.at) }).at
			r.fault(at, "the placements form a cycle, %s; place one of these on a machine or on new",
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

// admit puts a unit on its host, unless that has no room for its role.
func (r *reader) admit(u *unit) {
	for _, other := range u.host.units {
		limit := ""
		if u.role.IsNode() && other.role.IsNode() {
			limit = "one master or worker"
		} else if u.role == other.role && u.role != "" {
			limit = fmt.Sprintf("one %s unit", u.role)
		}
		if limit != "" {
			r.fault(later(u.at, other.at), "%s and %s would share a machine, which holds only %s; give each unit its own entry in to, or write new",
				other, u, limit)
			return
		}
	}
	u.host.units = append(u.host.units, u)
}

// listMachines orders the hosts by the first unit of all that each holds. Units
// are numbered along the result, so a unit that shares a worker's machine comes
// after those of its application that have lower numbers and no such tie.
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
		for _, guest := range u.host.units {
			for ; u.role != catalog.Master && !guest.role.IsNode() && passed[guest.app] < guest.number; passed[guest.app]++ {
				if earlier := units[guest.app][passed[guest.app]]; len(earlier.host.units) == 1 {
					add(earlier.host)
				}
			}
		}
		add(u.host)
	}
	return machines
}
