package bundle

import (
	"maps"
	"slices"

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
	if c := s.Cluster(); c.PodRange.IsValid() && nodes.sum > c.MaxNodes() {
		pl.report.fault(later(nodes.at, pl.origins.applications[master].options[catalog.OptPodCIDR]),
			"the bundle has %d nodes and %s %s has room for %d; lower num_units or widen %[2]s",
			nodes.sum, catalog.OptPodCIDR, c.PodRange, c.MaxNodes())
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
