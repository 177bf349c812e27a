package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// Members changes the etcd members of other masters, through this master's own.
type Members struct {
	Self  ledger.Grant
	Store Store
	Etcd  Etcd
	// CheckAPI fails unless this master's API server is ready.
	CheckAPI func(context.Context) error
	Change   kube.Changer
	Now      func() time.Time

	learner Learner
}

// Promote gives a master's learner its vote.
func (ms *Members) Promote(ctx context.Context, caller ledger.Grant) error {
	members, err := ms.Etcd.Members(ctx, ms.Self.Address)
	if err != nil {
		return err
	}
	m, listed := members.At(caller.Address)
	if !listed {
		return api.Refuse(errors.New("etcd has dropped the learner"))
	}
	if !m.Learner {
		return nil
	}
	return ms.Change("promote the etcd learner of "+string(caller.Unit), func() error {
		if err := ms.Etcd.Promote(ctx, ms.Self.Address, m); err != nil {
			return api.Refuse(fmt.Errorf("%s: %w", ms.Self.Unit, err))
		}
		return nil
	})
}

// Remove takes a departing master's member out of etcd, if the others can do without it.
func (ms *Members) Remove(ctx context.Context, g ledger.Grant) error {
	members, err := ms.Etcd.Members(ctx, ms.Self.Address)
	if err != nil {
		return err
	}
	m, listed := members.At(g.Address)
	if !listed {
		return nil
	}
	handOver, err := CheckRemoval(ms.Store.View().Ledger, m, ms.Etcd.Voters(ctx, members))
	if err != nil {
		return err
	}
	// The departing master may have the only API server that works.
	if err := ms.CheckAPI(ctx); err != nil && g.Removal == ledger.Leaving {
		return fmt.Errorf("waiting for the API server of %s: %w", ms.Self.Unit, err)
	}
	if own, _ := members.At(ms.Self.Address); handOver {
		if err := ms.Etcd.HandOver(ctx, m, own); err != nil {
			return fmt.Errorf("cannot take over etcd's lead: %w", err)
		}
	}
	return ms.Change("remove the etcd member of "+string(g.Unit), func() error { return ms.Etcd.Remove(ctx, ms.Self.Address, m) })
}

// CheckDepartures refuses a proposed ledger whose departing masters etcd cannot do without.
func (ms *Members) CheckDepartures(ctx context.Context, next ledger.Ledger) error {
	members, err := ms.Etcd.Members(ctx, ms.Self.Address)
	if err != nil || !slices.ContainsFunc(next.Masters(), func(g ledger.Grant) bool { return !g.Alive() }) {
		return err
	}
	if err := CheckDepartures(next, ms.Etcd.Voters(ctx, members)); err != nil {
		return api.Refuse(fmt.Errorf("cannot remove a master now: %w", err))
	}
	return nil
}

// DropStalledLearner removes a learner that makes no progress, since it keeps other masters from joining.
func (ms *Members) DropStalledLearner(ctx context.Context, lost func(ledger.Unit) bool) error {
	members, err := ms.Etcd.Members(ctx, ms.Self.Address)
	if err != nil {
		return err
	}
	v := ms.Store.View()
	var stalled bool
	if ms.learner, stalled = WatchLearner(v, members, lost, ms.learner, ms.Now()); !stalled {
		return nil
	}
	what := fmt.Sprintf("drop the etcd learner of %s, which was not promoted in %s", NameOf(v.Ledger, ms.learner.Member), learnerTimeout)
	return ms.Change(what, func() error { return ms.Etcd.Remove(ctx, ms.Self.Address, ms.learner.Member) })
}
