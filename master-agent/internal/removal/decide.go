package removal

import (
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
)

// detachTimeout is how long a removal waits for a node's volumes to detach before it takes the next step.
const detachTimeout = 30 * time.Second

// Step is a part of a removal.
type Step int

// The steps, in the order in which they can come.
const (
	// Done means that the unit is gone, or that its removal was called off.
	Done Step = iota
	// AwaitConsent cordons the node, and waits until the operator has agreed to lose its local volumes.
	// Juju removes a unit without asking, and deletes its machine afterwards.
	AwaitConsent
	// Drain cordons the node and evicts its pods. Until it has ended, the removal can be called off.
	Drain
	// Commit notes in the ledger that the removal can no longer be called off.
	Commit
	LeaveEtcd
	ListVolumes
	// AwaitVolumes waits for the node to let go of its volumes.
	AwaitVolumes
	// Vacate stops the pods that a drain leaves, such as those of DaemonSets, since they hold volumes.
	Vacate
	// Fence records a fence and declares the node lost, so that Kubernetes takes its volumes away.
	Fence
	// Revoke shuts the unit out of the API, deletes its Node, and last takes its grant. So a unit
	// that is gone from the ledger is gone from the cluster.
	Revoke
)

// Progress is what the leader has done and seen in one try at a removal. Each try starts from nothing, so any leader can go on.
type Progress struct {
	Consented, Drained, LeftEtcd, Listed, Fenced bool
	// Attached names the node's volumes, once they are listed.
	Attached []string
	// Waiting is since when the leader has waited for them.
	Waiting time.Time
}

// Next decides the next step in a unit's removal.
func Next(l ledger.Ledger, unit ledger.Unit, p Progress, now time.Time) Step {
	g, granted := l.Grant(unit)
	graceful := g.Role.IsNode() && g.Removal == ledger.Leaving
	overdue := now.Sub(p.Waiting) > detachTimeout
	switch {
	case !granted || g.Alive():
		return Done
	case graceful && l.Juju && !g.Drained && !p.Consented:
		return AwaitConsent
	case graceful && !p.Drained:
		return Drain
	case graceful && !g.Drained:
		return Commit
	case g.Role == catalog.Master && !p.LeftEtcd:
		return LeaveEtcd
	// Volumes must leave while the Node exists, since Kubernetes would wait six minutes afterwards.
	case g.Role.IsNode() && l.Storage != nil && !p.Listed:
		return ListVolumes
	case len(p.Attached) == 0:
		return Revoke
	// A fence would cost a healthy node the writes that it is still flushing.
	case graceful && overdue:
		return Vacate
	case graceful:
		return AwaitVolumes
	case !p.Fenced:
		return Fence
	// While Ceph is away, a dead node's volumes stay behind the fence, and its removal goes on.
	case overdue:
		return Revoke
	}
	return AwaitVolumes
}

// Departing lists the units that are being removed. The dead come first, since removing a dead master makes it safe for others to go.
func Departing(l ledger.Ledger) []ledger.Grant {
	with := func(r ledger.Removal) []ledger.Grant {
		return l.Select(func(g ledger.Grant) bool { return g.Removal == r })
	}
	return append(with(ledger.Evicted), with(ledger.Leaving)...)
}
