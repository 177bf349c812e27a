package bundle

import (
	"maps"
	"slices"

	"github.com/juju/charm/v12"
)

const (
	newMachine     = "new"
	placementForms = "write a machine's number, new, APPLICATION or APPLICATION/UNIT"
)

// checkPlacements reports the entries of each to list that name nothing, and
// replaces them in data.
func (r *reader) checkPlacements(data *charm.BundleData) {
	for _, name := range slices.Sorted(maps.Keys(data.Applications)) {
		to := data.Applications[name].To
		for i := range to {
			if r.flooded() || !r.checkPlacement(to[i], r.origins.entries[&to[i]], data) {
				to[i], r.placementInDoubt = newMachine, true
			}
		}
	}
}

func (r *reader) checkPlacement(text string, at position, data *charm.BundleData) bool {
	p, err := charm.ParsePlacement(text)
	if err != nil {
		r.fault(at, "%q is not a placement; %s", text, placementForms)
		return false
	}
	_, declared := data.Machines[p.Machine]
	target := data.Applications[p.Application]
	switch {
	case p.ContainerType != "":
		r.fault(at, "cannot place a unit in %q: Coven makes no containers or virtual machines inside machines; drop %q, or write new",
			text, p.ContainerType+":")
	case p.Machine == newMachine || declared:
		return true
	case p.Machine != "":
		if !r.origins.machinesUnread {
			r.fault(at, "there is no machine %s; declare it under machines, or write new", p.Machine)
		}
	case target == nil:
		targets := append(slices.Collect(maps.Keys(data.Applications)), newMachine)
		hint, _ := applicationHint(p.Application, targets)
		r.fault(at, "there is no application %q; %s", p.Application, hint)
	case p.Unit >= target.NumUnits:
		if !r.origins.applications[p.Application].badCount {
			r.fault(at, "there is no unit %s: %s has num_units %d, and units count from 0; name a lower one or raise num_units",
				text, p.Application, target.NumUnits)
		}
	default:
		return true
	}
	return false
}
