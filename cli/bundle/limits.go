package bundle

import (
	"fmt"
	"maps"
	"slices"

	"github.com/juju/charm/v12"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// The limits. Those on values and text hold for all documents together, with
// aliases expanded and files included.
const (
	maxTextBytes = 4 << 20
	maxValues    = 200_000
	maxDepth     = 32
	maxDocuments = 100
	// maxApplications bounds the search for the nearest name.
	maxApplications = 500
)

// budget counts what has been read.
type budget struct {
	values    int
	textBytes int
}

// spend counts one value, and says which limit that passes.
func (b *budget) spend(text string) error {
	b.values++
	b.textBytes += len(text)
	return b.err()
}

func (b *budget) err() error {
	switch {
	case b.values > maxValues:
		return fmt.Errorf("the bundle expands to more than %d values; use fewer aliases", maxValues)
	case b.textBytes > maxTextBytes:
		return fmt.Errorf("the bundle expands to more than %d MiB of text; use fewer aliases and includes", maxTextBytes>>20)
	}
	return nil
}

// checkCounts refuses too few masters and more units than a cluster holds.
func (r *reader) checkCounts(data *charm.BundleData, s spec.Spec) {
	var units, nodes tally
	for _, name := range slices.Sorted(maps.Keys(data.Applications)) {
		origin, count, role := r.origins.applications[name], data.Applications[name].NumUnits, s.Applications[name].Role
		_, counted := origin.keys[keyNumUnits]
		at := origin.of(keyNumUnits)
		switch {
		case origin.badCount:
			// The count is a fault already; nothing is placed by it.
			data.Applications[name].To = nil
			r.placementInDoubt = true
		case count == 0 && role == catalog.Master:
			r.fault(at, "application %s has no units, and the control plane needs one; set num_units to 1 or 3", name)
		case count > 1 && role == catalog.Ceph:
			r.fault(at, "application %s has %d units, and %s is a Ceph of one; set num_units to 1", name, count, catalog.ForRole(role).Name)
			r.placementInDoubt = true
		case !counted && !origin.builtIn:
			r.warn(at, "application %s gets no units; set num_units", name)
		}
		units.add(count, at)
		if role.IsNode() {
			nodes.add(count, at)
		}
	}
	if units.sum > spec.MaxUnits {
		r.fault(units.at, "the bundle has %d units and a model holds at most %d; lower num_units", units.sum, spec.MaxUnits)
		r.placementInDoubt = true
		return
	}
	master := s.MasterApp()
	if c := s.Cluster(); c.PodRange.IsValid() && nodes.sum > c.MaxNodes() {
		r.fault(later(nodes.at, r.origins.applications[master].options[catalog.OptPodCIDR]),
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
