// Package removal takes a departing unit out of the cluster.
//
// Next makes every decision, and does no I/O. Remover carries them out.
package removal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// maxReported keeps the leader's record within relation.MaxRecordBytes.
const maxReported = 16

// Ledger reads and changes the ledger.
type Ledger interface {
	View() relation.View
	Commit(context.Context, ledger.Change) error
}

// Nodes changes Kubernetes Nodes.
type Nodes interface {
	CordonTemporarily(ctx context.Context, node string) error
	Drain(ctx context.Context, node string, allowed kube.Loss) error
	Vacate(ctx context.Context, node string, change kube.Changer) error
	DeclareLost(ctx context.Context, node string, change kube.Changer) error
	DeleteNode(ctx context.Context, node string) error
}

// Remover is the leader's duty of taking departing units out.
type Remover struct {
	Ledger Ledger
	Nodes  Nodes
	// HasNode reports whether a Node exists.
	HasNode func(node string) bool
	// Attached lists the volumes that are attached to a node.
	Attached    func(ctx context.Context, node string) ([]string, error)
	LeaveEtcd   func(context.Context, ledger.Grant) error
	RecordFence func(context.Context, ledger.Grant) error
	// CheckLocalVolumes fails while a node holds volumes that the operator has not agreed to lose.
	CheckLocalVolumes func(context.Context, ledger.Ledger, ledger.Grant) error
	// ShutOut applies the access rules that a change will bring, and keeps older rules from replacing them while commit runs.
	ShutOut func(ctx context.Context, revoke ledger.Change, commit func() error) error
	Change  kube.Changer
	Now     func() time.Time

	// waiting holds since when each node's volumes are waited for. Force changes the grant, and so starts the wait anew.
	waiting map[ledger.Grant]time.Time
}

// Advance takes each departing unit as far as it can go now, and returns what holds up those that are left.
func (r *Remover) Advance(ctx context.Context) (progress []relation.Progress) {
	departing := Departing(r.Ledger.View().Ledger)
	maps.DeleteFunc(r.waiting, func(g ledger.Grant, _ time.Time) bool { return !slices.Contains(departing, g) })
	for _, g := range departing {
		if err := r.remove(ctx, g.Unit); err != nil && len(progress) < maxReported {
			progress = append(progress, relation.Progress{Unit: g.Unit, Message: relation.Brief(err)})
		}
	}
	return progress
}

func (r *Remover) remove(ctx context.Context, unit ledger.Unit) (err error) {
	for p := (Progress{}); err == nil; {
		l := r.Ledger.View().Ledger
		g, _ := l.Grant(unit)
		switch Next(l, unit, p, r.Now()) {
		case Done:
			return nil
		case AwaitConsent:
			// The pods run on, so that their data can be saved. The cordon keeps new volumes away.
			if err = r.Nodes.CordonTemporarily(ctx, g.Node); err == nil {
				err = r.CheckLocalVolumes(ctx, l, g)
			}
			p.Consented = true
		case Drain:
			// The node is cordoned as for a rollout, so the rollout uncordons it if it stays.
			if err = r.Nodes.CordonTemporarily(ctx, g.Node); err == nil {
				err = r.Nodes.Drain(ctx, g.Node, kube.LosePods)
			}
			p.Drained, err = true, during("draining "+g.Node, err)
		case Commit:
			err = during("draining "+g.Node, r.Ledger.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.FinishDrain(l, unit) }))
		case LeaveEtcd:
			p.LeftEtcd, err = true, during("leaving etcd", r.LeaveEtcd(ctx, g))
		case ListVolumes:
			if p.Attached, err = r.Attached(ctx, g.Node); len(p.Attached) > 0 {
				p.Waiting = r.waitingSince(g)
			}
			p.Listed = true
		case AwaitVolumes:
			return errAttached(p)
		case Vacate:
			return cmp.Or(r.Nodes.Vacate(ctx, g.Node, r.Change), fmt.Errorf("%w; stop the pods that still use them on %s", errAttached(p), g.Node))
		case Fence:
			if err = r.RecordFence(ctx, g); err == nil {
				err = r.Nodes.DeclareLost(ctx, g.Node, r.Change)
			}
			p.Fenced = true
		case Revoke:
			return r.revoke(ctx, g)
		}
	}
	return err
}

func during(step string, err error) error {
	if err != nil {
		err = fmt.Errorf("%s: %w", step, err)
	}
	return err
}

func errAttached(p Progress) error {
	return fmt.Errorf("waiting for volumes to detach: %s", strings.Join(p.Attached, ", "))
}

func (r *Remover) waitingSince(g ledger.Grant) time.Time {
	if r.waiting == nil {
		r.waiting = map[ledger.Grant]time.Time{}
	}
	r.waiting[g] = cmp.Or(r.waiting[g], r.Now())
	return r.waiting[g]
}

func (r *Remover) revoke(ctx context.Context, g ledger.Grant) error {
	revoke := func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.Revoke(l, g.Unit) }
	return r.ShutOut(ctx, revoke, func() error {
		if g.Role.IsNode() {
			if err := r.Change("delete node "+g.Node, func() error { return r.Nodes.DeleteNode(ctx, g.Node) }); err != nil {
				return err
			}
		}
		return r.Change("revoke the grant of "+string(g.Unit), func() error { return during("cannot revoke its grant", r.Ledger.Commit(ctx, revoke)) })
	})
}

// Sweep deletes the Nodes of removed units. A kubelet may register again before its
// credentials stop working, and a restore brings back the Nodes of its time.
func (r *Remover) Sweep(ctx context.Context) (err error) {
	v := r.Ledger.View()
	granted := map[string]bool{}
	for _, g := range v.Nodes() {
		granted[g.Node] = true
	}
	for _, removed := range v.Revoked {
		if !granted[removed.Node] && r.HasNode(removed.Node) {
			err = errors.Join(err, r.sweep(ctx, removed.Node))
		}
	}
	return err
}

func (r *Remover) sweep(ctx context.Context, node string) error {
	// An empty commit fetches the newest ledger from etcd. A new unit may have taken this node's
	// name since, and its Node must not be deleted.
	err := r.Ledger.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return l, nil })
	v := r.Ledger.View()
	if _, granted := v.NodeNamed(node); err != nil || granted {
		return err
	}
	if v.Storage != nil {
		// If the unit needed a fence, it got one as it was removed.
		attached, err := r.Attached(ctx, node)
		if err != nil {
			return err
		}
		if len(attached) > 0 {
			return cmp.Or(r.Nodes.DeclareLost(ctx, node, r.Change), fmt.Errorf("waiting for volumes to detach from %s: %s", node, strings.Join(attached, ", ")))
		}
	}
	return r.Change("delete node "+node+", whose unit was removed", func() error { return r.Nodes.DeleteNode(ctx, node) })
}
