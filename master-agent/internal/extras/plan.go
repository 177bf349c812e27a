package extras

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/spec"
)

// Change is a step from one spec's sets to the next's.
type Change struct {
	Library   *Library
	Now, Next spec.Sets
	// Given has the values that come with the proposal.
	Given spec.Secrets
}

// differing lists the options of some sets that have another value in the others, or none.
func differing(sets, others spec.Sets) []string {
	return slices.DeleteFunc(sets.Options(), func(option string) bool { return sets[option] == others[option] })
}

// Check refuses sets that do not parse, that share an object, or that have one of Coven's own.
// ownNow and ownNext are Coven's objects before and after the change.
func (c Change) Check(ownNow, ownNext []kube.Object) error {
	changed := differing(c.Next, c.Now)
	own, wasOwn := idsOf(ownNext), idsOf(ownNow)
	if len(changed) == 0 && maps.Equal(own, wasOwn) {
		return nil
	}
	var together catalog.SetChecker
	// The sets that stay come first, so that a fault is found in one that changes.
	stay := slices.DeleteFunc(c.Next.Options(), func(option string) bool { return slices.Contains(changed, option) })
	for i, option := range slices.Concat(stay, changed) {
		s, err := c.Library.read(c.Next[option], c.Given)
		if errors.Is(err, errNotHeld) && len(changed) > 0 {
			return fmt.Errorf("option %s: %w", option, err)
		}
		var ids []catalog.ObjectID
		for _, o := range s.objects() {
			switch ids = append(ids, o.id); {
			case own[o.id] && i >= len(stay):
				return api.Refuse(fmt.Errorf("option %s: %s: %w", option, o.name, kube.ErrOwn))
			case own[o.id] && !wasOwn[o.id]:
				return api.Refuse(fmt.Errorf("option %s has %s, which Coven would then keep too; take it out of that set first, or leave the add-on off", option, o.name))
			}
		}
		if err = errors.Join(err, together.Add(option, s.bytes, ids)); err != nil && i >= len(stay) {
			return api.Refuse(fmt.Errorf("option %s: %w", option, err))
		}
	}
	return nil
}

// idsOf leaves out CustomResourceDefinitions, since an add-on gives way to the operator's own.
func idsOf(objects []kube.Object) map[catalog.ObjectID]bool {
	ids := map[catalog.ObjectID]bool{}
	for _, o := range objects {
		if kind := o.GroupVersionKind().GroupKind(); kind != kube.CRDKind {
			ids[catalog.IDOf(kind, o.GetNamespace(), o.GetName())] = true
		}
	}
	return ids
}

// differingObjects returns the objects of those sets that differ from the others, and names the sets that it cannot read.
func (c Change) differingObjects(sets, others spec.Sets) (objects []object, unreadable []string) {
	for _, option := range differing(sets, others) {
		s, err := c.Library.read(sets[option], c.Given)
		if err != nil {
			unreadable = append(unreadable, option)
		}
		objects = append(objects, s.objects()...)
	}
	return objects, unreadable
}

func byID(objects []object) map[catalog.ObjectID]object {
	index := map[catalog.ObjectID]object{}
	for _, o := range objects {
		index[o.id] = o
	}
	return index
}

// leaving returns the objects that will be in no set. One that moves goes to a set that changes too, so the others need no look.
func (c Change) leaving() (objects []object, unreadable []string) {
	before, unreadable := c.differingObjects(c.Now, c.Next)
	if len(before) == 0 {
		return nil, unreadable
	}
	// Check refuses a new value that cannot be read.
	after, _ := c.differingObjects(c.Next, c.Now)
	stays := byID(after)
	return slices.DeleteFunc(before, func(o object) bool { _, ok := stays[o.id]; return ok }), unreadable
}

// Losses names what the change would delete.
func (c Change) Losses() (losses []string) {
	objects, unreadable := c.leaving()
	for _, o := range objects {
		if !kube.HoldsData(o.id.GroupKind) {
			losses = append(losses, "delete "+o.name)
		}
	}
	for _, option := range unreadable {
		losses = append(losses, "delete the objects that leave "+option+"; its present value cannot be read, so they cannot be named")
	}
	return losses
}

// Plan adds the objects that would change to a plan, by name only.
func (c Change) Plan(plan *api.Plan) {
	// An old value that is lost or unusable must not stand in the way of a new one.
	old, _ := c.differingObjects(c.Now, c.Next)
	before := byID(old)
	after, _ := c.differingObjects(c.Next, c.Now)
	for _, o := range after {
		if was, existed := before[o.id]; !existed {
			plan.Addons = append(plan.Addons, api.Addon{Verb: "create", Object: o.name})
		} else if was.content != o.content {
			plan.Addons = append(plan.Addons, api.Addon{Verb: "apply", Object: o.name, Restarts: was.pods != o.pods})
		}
	}
	leaving, _ := c.leaving()
	for _, o := range leaving {
		if kube.HoldsData(o.id.GroupKind) {
			plan.Warnings = append(plan.Warnings, o.name+" stays, since data would go with it; delete it yourself if you mean to")
		} else {
			plan.Addons = append(plan.Addons, api.Addon{Verb: "delete", Object: o.name})
		}
	}
}
