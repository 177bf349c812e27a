package status

import (
	"net/netip"
	"slices"

	"coven/cli/model"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Details is the output of "coven show-unit".
type Details struct {
	WorkloadVersion string         `json:"workload-version,omitempty"`
	Machine         string         `json:"machine"`
	Address         netip.Addr     `json:"public-address"`
	Charm           string         `json:"charm"`
	Leader          bool           `json:"leader"`
	Life            string         `json:"life"`
	Node            string         `json:"node,omitempty"`
	Relations       []RelationInfo `json:"relation-info"`
}

// RelationInfo is the data on one of a unit's endpoints.
type RelationInfo struct {
	Endpoint        string               `json:"endpoint"`
	RelatedEndpoint string               `json:"related-endpoint"`
	Local           Side                 `json:"local-unit"`
	Related         map[ledger.Unit]Side `json:"related-units,omitempty"`
}

// Side is one unit's part in a relation.
type Side struct {
	// InScope is false until the unit has published.
	InScope bool `json:"in-scope"`
	Data    Bag  `json:"data"`
}

// Bag is the parts of a record that belong to one relation.
type Bag struct {
	*relation.Applied
	*relation.PeersBag
	*relation.ControlBag
	*relation.CNIBag
	// Ceph has a key of its own, since it shares some with the others.
	Ceph *relation.CephBag `json:"ceph,omitempty"`
}

// Show describes a unit, with its relation data and that of the units it is related to.
func Show(o model.Observation, g ledger.Grant) Details {
	charm := catalog.ForRole(g.Role)
	leader, led := o.Leading(g.Unit.App())
	d := Details{
		WorkloadVersion: o.View.Records[g.Unit].Applied.Kubernetes, Machine: g.Machine, Address: g.Address,
		Charm: charm.Name, Leader: led && leader == g.Unit, Life: "alive", Node: g.Node,
	}
	if !g.Alive() {
		d.Life = "dying"
	}
	for _, e := range charm.Endpoints {
		apps := relatedApps(o, g.Unit.App(), e)
		if len(apps) == 0 {
			continue
		}
		info := RelationInfo{Endpoint: e.Name, RelatedEndpoint: e.Name, Local: side(o, g, e.Name), Related: map[ledger.Unit]Side{}}
		for _, other := range o.View.Grants {
			if other.Unit != g.Unit && slices.Contains(apps, other.Unit.App()) {
				info.Related[other.Unit] = side(o, other, e.Name)
			}
		}
		d.Relations = append(d.Relations, info)
	}
	return d
}

func side(o model.Observation, g ledger.Grant, endpoint string) Side {
	r, heard := o.View.Records[g.Unit]
	switch {
	case !heard:
		return Side{}
	case endpoint == catalog.CNI:
		return Side{true, Bag{CNIBag: r.CNI}}
	case endpoint == catalog.CephClient:
		return Side{true, Bag{Ceph: r.Ceph}}
	case endpoint == catalog.Peers:
		return Side{true, Bag{PeersBag: r.Peers, Applied: &r.Applied}}
	case g.Role == catalog.Master:
		return Side{true, Bag{ControlBag: r.Control}}
	}
	return Side{true, Bag{Applied: &r.Applied}}
}
