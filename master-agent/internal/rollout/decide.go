package rollout

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/membership"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// MasterHealth is how a voting master has just answered.
type MasterHealth struct {
	etcd.Voter
	APIReady bool
}

// CheckMasters refuses a master's step if the other masters could not serve while it restarts. If its own
// etcd or API server is down already, restarting that loses nothing, so the others' need not be healthy.
func CheckMasters(l ledger.Ledger, going ledger.Grant, step ledger.Step, masters []MasterHealth) error {
	// A renewal of certificates counts as restarting every pod, since step.Restarts is empty if its dry run failed.
	restarts := func(pod string) bool {
		return slices.Contains(step.Restarts, pod) || step.To.Renewal != step.From.Renewal
	}
	// A master that has no vote yet may get one before it restarts.
	own := MasterHealth{Voter: etcd.Voter{Healthy: true}}
	if i := slices.IndexFunc(masters, func(m MasterHealth) bool { return m.Address == going.Address }); i >= 0 {
		own = masters[i]
	}
	costsVote, costsServer := restarts(controlplane.Etcd) && own.Healthy, restarts(controlplane.APIServer) && own.APIReady
	for _, m := range masters {
		switch g, _ := membership.MasterAt(l, m.Address); {
		case g.Unit == going.Unit:
		case costsVote && !m.Healthy:
			return fmt.Errorf("the etcd of %s is not healthy", membership.NameOf(l, m.Member))
		case g.Removal != "":
			return fmt.Errorf("%s is leaving", g.Unit)
		case costsServer && !m.APIReady:
			return fmt.Errorf("the API server of %s is not ready", membership.NameOf(l, m.Member))
		}
	}
	return nil
}

// Action is what the leader does next about a turn.
type Action int

// The actions.
const (
	// Wait leaves the turn as it is.
	Wait Action = iota
	// Drain evicts the node's pods, after which the turn is decided on again.
	Drain
	// Proceed tells the node that it is drained.
	Proceed
	// End takes the turn away.
	End
)

// Decision is an action, with the halt that ending the turn causes, if any.
type Decision struct {
	Action Action
	Halt   ledger.Halt
}

// Drained is the result of a try at draining a node.
type Drained struct{ Err error }

// Tend decides what becomes of a turn. drained is nil until the node's drain has been tried.
func Tend(v relation.View, t ledger.Turn, drained *Drained, now time.Time) Decision {
	end := func(failure string) Decision {
		// A failure on a spec that was replaced meanwhile says nothing of the new one.
		if failure == "" || !t.OnlyRenews() && t.To.Revision != v.Spec.Revision {
			return Decision{Action: End}
		}
		return Decision{End, ledger.Halt{Revision: v.Spec.Revision, Unit: t.Unit, Cause: failure, Renewal: t.OnlyRenews(), Upgrade: t.From.Payloads != t.To.Payloads}}
	}
	g, _ := v.Grant(t.Unit)
	bag := v.Records[t.Unit].Rollout
	_, halted := v.Halted()
	switch ended := bag != nil && bag.Ended == t.Since; {
	case ended && bag.Failure != "":
		return end(fmt.Sprintf("%s went back to its last good files, since %s", t.Unit, bag.Failure))
	case ended:
		return end("")
	case t.DrainBy.IsZero():
		return Decision{Action: Wait}
	// A node changes nothing until it is drained, so from here on its turn can end without its report.
	case halted || t.To.Revision != v.Spec.Revision:
		return end("")
	case drained == nil:
		return Decision{Action: Drain}
	case drained.Err == nil:
		return Decision{Action: Proceed}
	case errors.Is(drained.Err, kube.ErrWouldLose):
		return end(fmt.Sprintf("cannot drain %s: %v, in the %s action", g.Node, drained.Err, catalog.ActPause))
	case now.After(t.DrainBy):
		return end(fmt.Sprintf("cannot drain %s in %s: %v", g.Node, v.Spec.DrainTimeout(t.Unit.App()), drained.Err))
	}
	return Decision{Action: Wait}
}
