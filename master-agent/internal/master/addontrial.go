package master

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/api"
	"coven/shared/dump"
	"coven/shared/ledger"
)

// rollAddons tries the add-ons on the spec, after the masters and before the
// workers. Kubernetes replaces their pods; this waits for that, and goes back if
// a new pod fails. The error is what it waits for.
func (l *leader) rollAddons(ctx context.Context, lost func(ledger.Unit) bool) error {
	l.applying.Lock()
	defer l.applying.Unlock()
	v := l.Store.View()
	if v.AddonsDue(lost) {
		if err := l.dropSurplus(ctx, v.Ledger, v.Rollout.Applied(), v.Rollout.Addons, ledger.AddonsOf(v.Spec)); err != nil {
			return err
		}
		if err := l.decide(ctx, v, "give the turn to the add-ons", func(r *ledger.Rollout) { r.Trial = new(ledger.AddonsOf(v.Spec)) }); err != nil {
			return err
		}
		v = l.Store.View()
	}
	if v.Rollout.Trial == nil {
		return nil
	}
	good, tried := v.Rollout.Addons, *v.Rollout.Trial
	err := l.tryAddons(ctx, v.Ledger, good, tried)
	failure, failed := errors.AsType[*kube.Failure](err)
	switch {
	case failed:
		if err := l.dropSurplus(ctx, v.Ledger, tried, good); err != nil {
			return err
		}
		if err := l.reloadGood(ctx, v.Ledger, good, tried); err != nil {
			return err
		}
		cause := fmt.Sprintf("the add-ons went back to their last good state, since %.600s", dump.Quote(failure.Error()))
		return l.decide(ctx, v, "end the turn of the add-ons: "+cause, func(r *ledger.Rollout) {
			if r.Trial = nil; tried.Equal(ledger.AddonsOf(v.Spec)) {
				r.Halt = ledger.Halt{Revision: v.Spec.Revision, Unit: l.Name, Cause: cause, Upgrade: tried.Payload != good.Payload}
			}
		})
	case err != nil:
		// Kubernetes replaces no pod while one is on a node that is down.
		if down := slices.IndexFunc(v.Nodes(), func(g ledger.Grant) bool { return lost(g.Unit) }); down >= 0 {
			return fmt.Errorf("%w; %s does not answer, so start it or remove it", err, v.Nodes()[down].Unit)
		}
		return err
	}
	if err := l.dropSurplus(ctx, v.Ledger, good, tried); err != nil {
		return err
	}
	return l.decide(ctx, v, "end the turn of the add-ons", func(r *ledger.Rollout) { r.Addons, r.Trial = tried, nil })
}

func (l *leader) tryAddons(ctx context.Context, current ledger.Ledger, good, tried ledger.Addons) error {
	objects, err := l.renderAddons(current, tried)
	if err != nil {
		return err
	}
	if err := l.keys.Keeper.Keep(ctx, objects, l.change); err != nil {
		return kube.AsFailure(err)
	}
	// A master that joined during an upgrade lacks the payload before, and then checks them all.
	before, _ := l.renderAddons(current, good)
	if err := l.reload(ctx, before, objects); err != nil {
		return err
	}
	for _, o := range objects {
		if changeOf(before, o) != nil || reconfigured(before, objects, o) {
			if err := l.keys.Kube.RolledOut(ctx, o); err != nil {
				return err
			}
		}
	}
	return nil
}

// reconfigured reports whether a Deployment that was there before mounts a ConfigMap that differs.
func reconfigured(before, after []kube.Object, o kube.Object) bool {
	i := indexOf(before, o)
	return i >= 0 && kube.ConfigDigest(before[i], before) != kube.ConfigDigest(o, after)
}

// reload starts new pods on a new configuration. Pods that run on would hide
// a bad one, such as a Corefile with an unknown plugin, until their next restart.
func (l *leader) reload(ctx context.Context, before, after []kube.Object) error {
	for _, o := range after {
		if reconfigured(before, after, o) {
			if err := (kube.Workloads{Client: l.keys.Kube}).Reload(ctx, o, kube.ConfigDigest(o, after)); err != nil {
				return err
			}
		}
	}
	return nil
}

// reloadGood replaces the pods of a failed trial, which would otherwise sit out their back-off.
func (l *leader) reloadGood(ctx context.Context, current ledger.Ledger, good, tried ledger.Addons) error {
	// A master that lacks either payload reloads nothing.
	failed, _ := l.renderAddons(current, tried)
	objects, _ := l.renderAddons(current, good)
	if !slices.ContainsFunc(objects, func(o kube.Object) bool { return reconfigured(failed, objects, o) }) {
		return nil
	}
	if err := l.keys.Keeper.Keep(ctx, objects, l.change); err != nil {
		return err
	}
	return l.reload(ctx, failed, objects)
}

// dropSurplus deletes the objects of one state that none of the others has.
func (l *leader) dropSurplus(ctx context.Context, current ledger.Ledger, of ledger.Addons, others ...ledger.Addons) error {
	// A master that joined during an upgrade lacks the payload before, and then deletes nothing.
	surplus, _ := l.renderAddons(current, of)
	for _, other := range others {
		if kept, err := l.renderAddons(current, other); err == nil {
			surplus = without(surplus, kept)
		} else {
			surplus = nil
		}
	}
	slices.Reverse(surplus)
	_, err := l.keys.Kube.Delete(ctx, surplus, l.change)
	return err
}

func indexOf(objects []kube.Object, o kube.Object) int {
	return slices.IndexFunc(objects, func(other kube.Object) bool { return kube.Describe(other) == kube.Describe(o) })
}

func without(objects, others []kube.Object) []kube.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o kube.Object) bool { return indexOf(others, o) >= 0 })
}

// changeOf tells how an object differs from what was there before; nil if it does not.
func changeOf(before []kube.Object, o kube.Object) *api.Addon {
	i := indexOf(before, o)
	switch {
	case i < 0:
		return &api.Addon{Verb: "create", Object: kube.Describe(o)}
	case reflect.DeepEqual(before[i], o):
		return nil
	}
	return &api.Addon{Verb: "apply", Object: kube.Describe(o), Restarts: !reflect.DeepEqual(kube.PodTemplate(before[i]), kube.PodTemplate(o))}
}

// planAddons tells how the add-ons would change.
func (m *master) planAddons(now, next ledger.Ledger) (changes []api.Addon, err error) {
	m.applying.Lock()
	defer m.applying.Unlock()
	before, beforeErr := m.renderAddons(now, now.Rollout.Applied())
	after, afterErr := m.renderAddons(next, ledger.AddonsOf(next.Spec))
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return nil, err
	}
	for _, o := range after {
		if reconfigured(before, after, o) {
			changes = append(changes, api.Addon{Verb: "apply", Object: kube.Describe(o), Restarts: true})
		} else if change := changeOf(before, o); change != nil {
			changes = append(changes, *change)
		}
	}
	for _, o := range without(before, after) {
		changes = append(changes, api.Addon{Verb: "delete", Object: kube.Describe(o)})
	}
	return changes, nil
}
