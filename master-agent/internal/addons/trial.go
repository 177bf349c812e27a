package addons

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/render"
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

// Applier makes the changes of a trial in the cluster.
type Applier struct {
	Set    *Set
	Keys   *secrets.Keys
	Change kube.Changer
}

// Lock keeps the Set from applying the last good add-ons, until Unlock.
func (a Applier) Lock() { a.Set.applying.Lock() }

// Unlock undoes Lock.
func (a Applier) Unlock() { a.Set.applying.Unlock() }

// Try applies each add-on as it is in the trial, and reports how far each has rolled out.
func (a Applier) Try(ctx context.Context, l ledger.Ledger, good, tried ledger.Addons) (outcomes []Outcome) {
	addons, err := a.Set.render(l, tried)
	if err != nil {
		return []Outcome{{Err: err}}
	}
	// A master that joined during an upgrade lacks the old payload, and then treats every object as changed.
	before, _ := a.Set.Render(l, good)
	after := render.Objects(addons)
	for _, addon := range addons {
		outcomes = append(outcomes, Outcome{Addon: addon.Name, Targets: addon.Targets, Err: a.rollOut(ctx, before, after, addon)})
	}
	return outcomes
}

// rollOut applies one add-on's objects, and returns an error until its pods are replaced.
// before and after have the objects of all add-ons, since a pod may mount another add-on's ConfigMap.
func (a Applier) rollOut(ctx context.Context, before, after []kube.Object, addon render.Addon) error {
	objects := addon.Rendered
	if addon.IsOptional() {
		if err := a.Keys.Kube.Objects.CheckFree(ctx, without(objects, before)); err != nil {
			return err
		}
	}
	// An object may be refused by the add-on's own webhook while that starts, so the pods are looked at either way.
	unapplied := keep(ctx, a.Keys, addon, a.Change)
	if _, starting := kube.Starting(unapplied); unapplied != nil && !starting {
		return kube.AsFailure(unapplied)
	}
	if err := a.reload(ctx, before, after, objects); err != nil {
		return err
	}
	for _, o := range objects {
		if changeOf(before, o) != nil || reconfigured(before, after, o) {
			if err := a.Keys.Kube.Workloads.RolledOut(ctx, o); err != nil {
				return err
			}
		}
	}
	return unapplied
}

// reload replaces the pods whose configuration has changed. Running pods would hide
// a bad configuration, such as a Corefile with an unknown plugin, until their next restart.
func (a Applier) reload(ctx context.Context, before, after, objects []kube.Object) error {
	for _, o := range objects {
		if reconfigured(before, after, o) {
			if err := a.Keys.Kube.Workloads.Reload(ctx, o, kube.ConfigDigest(o, after)); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReloadGood replaces the pods of a failed trial, which would otherwise sit out their back-off.
func (a Applier) ReloadGood(ctx context.Context, l ledger.Ledger, good, tried ledger.Addons) error {
	// A master that lacks either payload reloads nothing.
	failed, _ := a.Set.Render(l, tried)
	objects, _ := a.Set.Render(l, good)
	if !slices.ContainsFunc(objects, func(o kube.Object) bool { return reconfigured(failed, objects, o) }) {
		return nil
	}
	if err := a.Keys.Keeper.Keep(ctx, objects, a.Change); err != nil {
		return err
	}
	return a.reload(ctx, failed, objects, objects)
}

// DropSurplus deletes the objects of one state that none of the others has.
func (a Applier) DropSurplus(ctx context.Context, l ledger.Ledger, of ledger.Addons, others ...ledger.Addons) error {
	// A master that joined during an upgrade lacks the old payload, and then deletes nothing.
	surplus, _ := a.Set.Render(l, of)
	for _, other := range others {
		if kept, err := a.Set.Render(l, other); err == nil {
			surplus = without(surplus, kept)
		} else {
			surplus = nil
		}
	}
	return a.Keys.Kube.Objects.Uninstall(ctx, surplus, a.Change)
}
