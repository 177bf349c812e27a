package leader

import (
	"slices"
	"time"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/runtimes"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/node"
	noderollout "coven/shared/node/rollout"
	"coven/shared/node/serving"
	"coven/shared/relation"
)

// unhealthyGrace is how long a leader may have a fault of its own before it gives way.
const unhealthyGrace = 30 * time.Second

// clusterPhases find faults of the cluster as a whole, which any other leader would have too.
var clusterPhases = []string{
	node.StoragePhase, node.CloudPhase, catalog.OptExtraManifests, runtimes.Phase, noderollout.Phase,
	addons.DNSPhase, addons.HealthPhase, addons.OptionalPhase, serving.PhaseName,
}

// controlPlaneWorks reports whether a master has no fault of its own.
func controlPlaneWorks(r relation.Record) bool {
	own := func(c health.Condition) bool { return !slices.Contains(clusterPhases, c.Phase) }
	return r.Status.State != "" && !slices.ContainsFunc(r.Health().Faults(), own)
}

// MayLead keeps a departing master from being the one that removes itself. An unhealthy
// master gives way to a healthy one, since its passes stop before they reach the add-ons.
func MayLead(v relation.View, self ledger.Unit, data etcd.Data, lost func(ledger.Unit) bool, now time.Time) bool {
	if !v.IsAlive(self) || !data.Of(v.Cluster) {
		return false
	}
	own := v.Records[self]
	return controlPlaneWorks(own) || now.Sub(own.Status.Since) <= unhealthyGrace || !slices.ContainsFunc(v.Masters(), func(g ledger.Grant) bool {
		return g.Unit != self && g.Alive() && controlPlaneWorks(v.Records[g.Unit]) && !lost(g.Unit)
	})
}
