package extras

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
)

// finalizerTimeout is how long an operator is kept running to finalize one of its objects.
const finalizerTimeout = 2 * time.Minute

// finalizingError says that pruning waits for an object's finalizers.
type finalizingError struct{ entry kube.Entry }

func (e finalizingError) Error() string { return "waiting for the finalizers of " + e.entry.String() }

// guardsAdmission reports whether an object can have the API refuse others.
func guardsAdmission(e kube.Entry) bool {
	return e.Group == "admissionregistration.k8s.io" || e.Group == "" && (e.Kind == "ResourceQuota" || e.Kind == "LimitRange")
}

// prune deletes the objects that have left the set and are in no other.
func (r *run) prune(ctx context.Context, s set) error {
	left := slices.DeleteFunc(slices.Clone(r.inventory.Entries), s.lists)
	if len(left) == 0 {
		r.yielding = time.Time{}
		return nil
	}
	gone, awaited, err := r.sortOut(ctx, left)
	if err != nil {
		return err
	}
	// A webhook or a quota that has left may be what refuses the other objects, or their deletion. So these go first, and at once.
	gates := slices.DeleteFunc(slices.Clone(gone), func(e kube.Entry) bool { return !guardsAdmission(e) })
	if err := r.deleteAll(ctx, gates); err != nil || r.failure != nil {
		return err
	}
	gone = slices.DeleteFunc(gone, guardsAdmission)
	if err := r.yield(ctx, gone); err != nil {
		return err
	}
	if err := r.deleteAll(ctx, gone); err != nil {
		return err
	}
	for _, e := range r.stuck {
		awaited[e] = true
	}
	kept := slices.DeleteFunc(slices.Clone(r.inventory.Entries), func(e kube.Entry) bool { return !s.lists(e) && !awaited[e] })
	return r.store(ctx, kept, "forget the objects that left "+r.option)
}

// sortOut returns those of the entries that no other set has. Of the rest, it returns those that the other set
// has yet to record. They stay in this inventory until then, so that one inventory always lists them.
func (r *run) sortOut(ctx context.Context, left []kube.Entry) (gone []kube.Entry, awaited map[kube.Entry]bool, err error) {
	awaited = map[kube.Entry]bool{}
	for _, option := range r.sets.Options() {
		other, err := r.library.read(r.sets[option], nil)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot tell whether its objects have moved to %s: %w", option, err)
		}
		if !slices.ContainsFunc(left, other.lists) {
			continue
		}
		// An inventory that cannot be read is for its own set to report, and counts as empty here.
		inventory, _ := r.cluster.ReadInventory(ctx, option)
		recorded := idsOfEntries(inventory.Entries)
		for _, e := range left {
			if other.lists(e) && !recorded[e.ID()] {
				awaited[e] = true
			}
		}
		left = slices.DeleteFunc(left, other.lists)
	}
	return left, awaited, nil
}

// yield lets other sets first delete their objects of the kinds that this set defines, if it is about to delete
// a workload. That may be the operator which must finalize them.
func (r *run) yield(ctx context.Context, gone []kube.Entry) error {
	isWorkload := func(e kube.Entry) bool { return e.Group == "apps" }
	if !slices.ContainsFunc(gone, isWorkload) || !r.yielding.IsZero() && time.Since(r.yielding) > finalizerTimeout {
		return nil
	}
	options, err := r.cluster.Inventories(ctx)
	if err != nil {
		return err
	}
	own := idsOfEntries(r.inventory.Entries)
	for _, option := range options {
		// Another set reports its own faults.
		inventory, _ := r.cluster.ReadInventory(ctx, option)
		s, _ := r.library.read(r.sets[option], nil)
		for _, e := range inventory.Entries {
			if option != r.option && !s.lists(e) && own[catalog.IDOf(kube.CRDKind, "", e.Resource+"."+e.Group)] {
				r.yielding = cmp.Or(r.yielding, time.Now())
				return finalizingError{e}
			}
		}
	}
	return nil
}

// deleteAll deletes objects, the last first. It goes on after a failure, since a later object may be what refuses the deletion.
// It stops at an object with finalizers, because the operator that must finalize it may be next.
func (r *run) deleteAll(ctx context.Context, entries []kube.Entry) (first error) {
	for _, e := range slices.Backward(entries) {
		// Any set may have gained the object meanwhile.
		if newest, leads := r.newest(); !leads || !maps.Equal(newest, r.sets) {
			return errSuperseded
		}
		finalizing, err := r.cluster.Delete(ctx, e, r.change)
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("cannot delete %s: %w", e, err))
		} else if time.Since(finalizing) < finalizerTimeout {
			return cmp.Or[error](first, finalizingError{e})
		} else if !finalizing.IsZero() {
			r.stuck = append(r.stuck, e)
		}
	}
	return first
}
