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

const (
	newMachine     = "new"
	placementForms = "write a machine's number, new, APPLICATION or APPLICATION/UNIT"
)

// placer checks the counts and placements of units, and gives each unit a machine.
type placer struct {
	report  *report
	origins *origins
	data    *charm.BundleData
	// inDoubt is set when a fault hides where some unit goes.
	inDoubt bool
}

// checkPlacements reports the entries of each to list that name nothing, and
// replaces them in data.
func (pl *placer) checkPlacements() {
	for _, name := range slices.Sorted(maps.Keys(pl.data.Applications)) {
		to := pl.data.Applications[name].To
		for i := range to {
			if pl.report.tooManyFaults() || !pl.checkPlacement(to[i], pl.origins.entries[&to[i]]) {
				to[i], pl.inDoubt = newMachine, true
			}
		}
	}
}

func (pl *placer) checkPlacement(text string, at position) bool {
	p, err := charm.ParsePlacement(text)
	if err != nil {
		pl.report.fault(at, "%q is not a placement; %s", text, placementForms)
		return false
	}
	_, declared := pl.data.Machines[p.Machine]
	target := pl.data.Applications[p.Application]
	switch {
	case p.ContainerType != "":
		pl.report.fault(at, "cannot place a unit in %q: Coven makes no containers or virtual machines inside machines; drop %q, or write new",
			text, p.ContainerType+":")
	case p.Machine == newMachine || declared:
		return true
	case p.Machine != "":
		if !pl.origins.machinesUnread {
			pl.report.fault(at, "there is no machine %s; declare it under machines, or write new", p.Machine)
		}
	case target == nil:
		targets := append(slices.Collect(maps.Keys(pl.data.Applications)), newMachine)
		hint, _ := applicationHint(p.Application, targets)
		pl.report.fault(at, "there is no application %q; %s", p.Application, hint)
	case p.Unit >= target.NumUnits:
		if !pl.origins.applications[p.Application].badCount {
			pl.report.fault(at, "there is no unit %s: %s has num_units %d, and units count from 0; name a lower one or raise num_units",
				text, p.Application, target.NumUnits)
		}
	default:
		return true
	}
	return false
}

// checkCounts refuses too few masters and more units than a cluster holds.
func (pl *placer) checkCounts(s spec.Spec) {
	var units, nodes tally
	for _, name := range slices.Sorted(maps.Keys(pl.data.Applications)) {
		origin, count, role := pl.origins.applications[name], pl.data.Applications[name].NumUnits, s.Applications[name].Role
		_, counted := origin.keys[keyNumUnits]
		at := origin.of(keyNumUnits)
		switch {
		case origin.badCount:
			// The count is a fault already; nothing is placed by it.
			pl.data.Applications[name].To = nil
			pl.inDoubt = true
		case count == 0 && role == catalog.Master:
			pl.report.fault(at, "application %s has no units, and the control plane needs one; set num_units to 1 or 3", name)
		case count > 1 && role == catalog.Ceph:
			pl.report.fault(at, "application %s has %d units, and %s is a Ceph of one; set num_units to 1", name, count, catalog.ForRole(role).Name)
			pl.inDoubt = true
		case !counted && !origin.builtIn:
			pl.report.warn(at, "application %s gets no units; set num_units", name)
		}
		units.add(count, at)
		if role.IsNode() {
			nodes.add(count, at)
		}
	}
	if units.sum > spec.MaxUnits {
		pl.report.fault(units.at, "the bundle has %d units and a model holds at most %d; lower num_units", units.sum, spec.MaxUnits)
		pl.inDoubt = true
		return
	}
	master := s.MasterApp()
	if c := s.Cluster(); c.MaxNodes() > 0 && nodes.sum > c.MaxNodes() {
		pl.report.fault(later(nodes.at, pl.origins.applications[master].options[catalog.OptPodCIDR]),
			"the bundle has %d nodes and %s %s has room for %d; lower num_units or widen %[2]s",
			nodes.sum, catalog.OptPodCIDR, c.ScarcestPodRanges(), c.MaxNodes())
	}
}

// tally adds up unit counts, and keeps the place of the largest.
type tally struct {
	sum, largest int
	at           position
}

func (t *tally) add(count int, at position) {
	t.sum += count
	if count > t.largest {
		t.largest, t.at = count, at
	}
}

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
