package extras

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/spec"
)

// cluster is the calls to the Kubernetes API. kube.Extras makes them.
type cluster interface {
	Locate(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (kube.Entry, error)
	Versions(context.Context, []kube.Entry) map[kube.Entry]string
	Apply(context.Context, kube.Entry, kube.Object, kube.Changer) (version string, err error)
	Delete(context.Context, kube.Entry, kube.Changer) (finalizing time.Time, err error)
	Inventories(context.Context) (sets []string, err error)
	ReadInventory(ctx context.Context, set string) (kube.Inventory, error)
	StoreInventory(context.Context, kube.Inventory) (version string, err error)
}

// errSuperseded ends a run whose set has changed, or whose master no longer leads.
var errSuperseded = errors.New("the leader or the option has changed")

// applied is an object as it was last found in place. While neither part changes, it needs no further call.
type applied struct {
	content digest
	version string
}

// memory is what lasts from one run of a set to the next.
type memory struct {
	applied map[catalog.ObjectID]applied
	// yielding is since when pruning has waited for another set's.
	yielding time.Time
}

func newMemory() *memory { return &memory{applied: map[catalog.ObjectID]applied{}} }

// result is what a run leaves behind.
type result struct {
	// listed is set if the set's inventory still lists anything.
	listed bool
	// stuck are the deleted objects whose finalizers have not let go in time.
	stuck []kube.Entry
}

// run applies one set once, and deletes what has left it.
type run struct {
	cluster cluster
	library *Library
	// option is the set's, and sets has the values of all.
	option string
	sets   spec.Sets
	// newest returns the sets of the newest spec, and whether this master still leads.
	newest func() (spec.Sets, bool)
	change kube.Changer
	*memory

	inventory kube.Inventory
	// unserved has the kinds that lack their definition or webhook. Each further try could take a webhook's whole timeout.
	unserved map[schema.GroupVersionKind]bool
	failure  error
	stuck    []kube.Entry
}

// keep applies the set's objects, and once all are in place deletes those that have left it.
func (r *run) keep(ctx context.Context) (result, error) {
	s, err := r.library.read(r.sets[r.option], nil)
	if err != nil {
		return result{}, err
	}
	if r.inventory, err = r.cluster.ReadInventory(ctx, r.option); err != nil {
		return result{}, err
	}
	r.unserved = map[schema.GroupVersionKind]bool{}
	maps.DeleteFunc(r.applied, func(id catalog.ObjectID, _ applied) bool { return !s.exactly[id] })
	for _, stage := range [][]object{s.definitions, s.others} {
		r.applyAll(ctx, stage)
	}
	r.fail(r.prune(ctx, s))
	return result{len(r.inventory.Entries) > 0, r.stuck}, r.failure
}

// fail keeps the first failure, but prefers one that waiting will not mend.
func (r *run) fail(err error) {
	if _, passing := kube.Starting(r.failure); r.failure == nil {
		r.failure = err
	} else if _, starting := kube.Starting(err); passing && err != nil && !starting {
		r.failure = err
	}
}

// applyAll goes on after a failure, since a later object may be what an earlier one waits for.
func (r *run) applyAll(ctx context.Context, objects []object) {
	located, entries := r.locate(ctx, objects)
	// The inventory is written first, so that it lists every object that exists.
	r.fail(r.record(ctx, entries))
	// If that failed, the objects that it has from before still go on: one may be the webhook that refuses the inventory.
	recorded := idsOfEntries(r.inventory.Entries)
	var versions map[kube.Entry]string
	if len(r.applied) > 0 {
		versions = r.cluster.Versions(ctx, entries)
	}
	for i, o := range located {
		version, found := versions[entries[i]]
		inPlace := found && r.applied[o.id] == applied{o.content, version}
		if inPlace || r.unserved[o.kind] || r.failure != nil && !recorded[entries[i].ID()] {
			continue
		}
		if err := r.checkCurrent(ctx); err != nil {
			r.fail(err)
			return
		}
		r.note(o, r.apply(ctx, entries[i], o))
	}
}

func (r *run) locate(ctx context.Context, objects []object) (located []object, entries []kube.Entry) {
	for _, o := range objects {
		if r.unserved[o.kind] {
			continue
		}
		e, err := r.cluster.Locate(ctx, o.kind, o.id.Namespace, o.id.Name)
		if r.note(o, err); err == nil {
			located, entries = append(located, o), append(entries, e)
		} else {
			r.unserved[o.kind] = true
		}
	}
	return located, entries
}

func (r *run) apply(ctx context.Context, e kube.Entry, o object) error {
	want, err := o.open()
	if err != nil {
		return err
	}
	version, err := r.cluster.Apply(ctx, e, want, r.change)
	if err == nil {
		r.applied[o.id] = applied{o.content, version}
	}
	return err
}

// note takes the outcome of a call for an object.
func (r *run) note(o object, err error) {
	if err == nil {
		return
	}
	if _, starting := kube.Starting(err); starting {
		r.unserved[o.kind] = true
	}
	r.fail(fmt.Errorf("cannot apply %s: %w", o.name, explain(err, o)))
}

// checkCurrent keeps a slow run from undoing a newer one.
func (r *run) checkCurrent(ctx context.Context) error {
	if newest, leads := r.newest(); !leads || newest[r.option] != r.sets[r.option] {
		return errSuperseded
	}
	return ctx.Err()
}

// record adds entries to the inventory, in one write.
func (r *run) record(ctx context.Context, entries []kube.Entry) error {
	all, at := slices.Clone(r.inventory.Entries), map[catalog.ObjectID]int{}
	for i, e := range all {
		at[e.ID()] = i
	}
	for _, e := range entries {
		if i, listed := at[e.ID()]; listed {
			all[i] = e
		} else {
			all = append(all, e)
		}
	}
	return r.store(ctx, all, "note the objects of "+r.option)
}

func (r *run) store(ctx context.Context, entries []kube.Entry, what string) error {
	// An earlier Coven left an empty inventory in place. Storing that deletes it.
	leftover := len(entries) == 0 && r.inventory.Version != ""
	if slices.Equal(entries, r.inventory.Entries) && !leftover {
		return nil
	}
	if err := r.checkCurrent(ctx); err != nil {
		return err
	}
	return r.change(what, func() (err error) {
		next := kube.Inventory{Set: r.option, Version: r.inventory.Version, Entries: entries}
		if next.Version, err = r.cluster.StoreInventory(ctx, next); err == nil {
			r.inventory = next
		}
		return err
	})
}

func idsOfEntries(entries []kube.Entry) map[catalog.ObjectID]bool {
	ids := map[catalog.ObjectID]bool{}
	for _, e := range entries {
		ids[e.ID()] = true
	}
	return ids
}
