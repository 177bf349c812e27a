package addons

import (
	"cmp"
	"context"
	"sync"

	"coven/master-agent/internal/kube"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Cluster is where the add-ons are tried. Applier is the real one.
type Cluster interface {
	sync.Locker
	Try(ctx context.Context, l ledger.Ledger, good, tried ledger.Addons) []Outcome
	ReloadGood(ctx context.Context, l ledger.Ledger, good, tried ledger.Addons) error
	DropSurplus(ctx context.Context, l ledger.Ledger, of ledger.Addons, others ...ledger.Addons) error
}

// Ledger reads and changes the ledger.
type Ledger interface {
	View() relation.View
	Commit(context.Context, ledger.Change) error
}

// Trials is the leader's duty of trying the add-ons on a new spec, after the masters and before the workers.
type Trials struct {
	Self    ledger.Unit
	Ledger  Ledger
	Cluster Cluster
	Change  kube.Changer
}

// Advance starts a trial if one is due, takes back each add-on that fails, and ends the trial
// when Kubernetes has replaced the pods of the others. The error is what it waits for.
func (t Trials) Advance(ctx context.Context, lost func(ledger.Unit) bool) error {
	t.Cluster.Lock()
	defer t.Cluster.Unlock()
	v := t.Ledger.View()
	if next := ledger.AddonsOf(v.Spec); Due(v, lost) {
		if err := t.Cluster.DropSurplus(ctx, v.Ledger, v.Rollout.Applied(), v.Rollout.Addons, next); err != nil {
			return err
		}
		if err := t.commit(ctx, v, "give the turn to the add-ons", func(r *ledger.Rollout) { r.Trial = &next }); err != nil {
			return err
		}
		v = t.Ledger.View()
	}
	if v.Rollout.Trial == nil {
		return nil
	}
	good, tried := v.Rollout.Addons, *v.Rollout.Trial
	verdict := Judge(v, t.Self, t.Cluster.Try(ctx, v.Ledger, good, tried), lost)
	if verdict.Waits != nil {
		return verdict.Waits
	}
	if verdict.Failure == "" {
		if err := t.Cluster.DropSurplus(ctx, v.Ledger, good, tried); err != nil {
			return err
		}
		return t.commit(ctx, v, "end the turn of the add-ons", func(r *ledger.Rollout) { r.Addons, r.Trial = tried, nil })
	}
	if err := t.Cluster.DropSurplus(ctx, v.Ledger, tried, verdict.Rest); err != nil {
		return err
	}
	if err := t.Cluster.ReloadGood(ctx, v.Ledger, verdict.Rest, tried); err != nil {
		return err
	}
	what, rest := "go on with the turn of the add-ons: ", &verdict.Rest
	if rest.Equal(good) {
		what, rest = "end the turn of the add-ons: ", nil
	}
	return t.commit(ctx, v, what+verdict.Failure, func(r *ledger.Rollout) { r.Trial, r.Halt = rest, cmp.Or(verdict.Halt, r.Halt) })
}

func (t Trials) commit(ctx context.Context, v relation.View, what string, edit func(*ledger.Rollout)) error {
	return t.Change(what, func() error { return t.Ledger.Commit(ctx, ledger.RolloutChange(v.Version, edit)) })
}
