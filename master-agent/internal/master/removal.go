package master

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// These keep the leader's record within relation.MaxRecordBytes.
const (
	maxDepartures      = 16
	maxDepartureLength = 400
)

// removeDeparting takes each departing unit as far as it can go now, and
// returns what holds up those that are left.
func (l *leader) removeDeparting(ctx context.Context) (progress []relation.Progress) {
	departing := l.Store.Ledger().Select(func(g ledger.Grant) bool { return !g.Alive() })
	// Dead masters go first, since that makes it safe for others to go.
	slices.SortStableFunc(departing, func(a, b ledger.Grant) int { return cmp.Compare(a.Removal, b.Removal) })
	for _, g := range departing {
		if err := l.remove(ctx, g); err != nil && len(progress) < maxDepartures {
			progress = append(progress, relation.Progress{Unit: g.Unit, Message: fmt.Sprintf("%.*s", maxDepartureLength, err)})
		}
	}
	return progress
}

// remove revokes the grant last, so a unit that is gone from the ledger is gone
// from the cluster, and a new leader starts again from the top.
func (l *leader) remove(ctx context.Context, g ledger.Grant) error {
	if g.Role.IsNode() && g.Removal == ledger.Leaving {
		if err := l.drainForRemoval(ctx, g); err != nil {
			return fmt.Errorf("draining %s: %w", g.Node, err)
		}
	}
	if g.Role == catalog.Master {
		if err := l.etcdMembers.Remove(ctx, g); err != nil {
			return fmt.Errorf("leaving etcd: %w", err)
		}
	}
	if g.Role.IsNode() {
		if err := l.releaseVolumes(ctx, g); err != nil {
			return err
		}
	}
	l.access.Lock()
	defer l.access.Unlock()
	revoke := func(current ledger.Ledger) (ledger.Ledger, error) { return ledger.Revoke(current, g.Unit) }
	if err := l.shutOut(ctx, revoke); err != nil {
		return fmt.Errorf("revoking its credentials: %w", err)
	}
	if g.Role.IsNode() {
		if err := l.change("delete node "+g.Node, func() error { return l.keys.Kube.DeleteNode(ctx, g.Node) }); err != nil {
			return err
		}
	}
	return l.change("revoke the grant of "+string(g.Unit), func() error {
		if err := l.commit(ctx, revoke); err != nil {
			return fmt.Errorf("cannot revoke its grant: %w", err)
		}
		return nil
	})
}

// drainForRemoval is the part of a removal that can be called off. The node is
// closed as for a rollout, so reopenStrays opens it again if it stays.
func (l *leader) drainForRemoval(ctx context.Context, g ledger.Grant) error {
	if err := l.keys.Kube.Close(ctx, g.Node); err != nil {
		return err
	}
	if err := l.keys.Kube.Drain(ctx, g.Node, kube.LosePods); err != nil || g.Drained {
		return err
	}
	return l.commit(ctx, func(now ledger.Ledger) (ledger.Ledger, error) { return ledger.FinishDrain(now, g.Unit) })
}

// shutOut applies the access rules of the ledger that is about to be committed.
func (l *leader) shutOut(ctx context.Context, edit func(ledger.Ledger) (ledger.Ledger, error)) error {
	next, err := edit(l.Store.Ledger())
	if err != nil {
		return err
	}
	objects, err := kube.Access(next)
	if err != nil {
		return err
	}
	return l.keys.Keeper.Keep(ctx, objects, l.change)
}
