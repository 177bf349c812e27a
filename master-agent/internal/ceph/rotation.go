package ceph

import (
	"cmp"
	"fmt"
	"strings"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
)

// A rotation has these steps. Each follows from the ledger and the records alone, so any leader can take the next.
//
//  1. ceph-dev replaces its administrator's key, with which the new keys could otherwise be read.
//  2. The leader makes the next generation of users, and commits them.
//  3. Each node takes up the new user, and reports which others its mounts still need.
//  4. The leader deletes the old users, or limits one to the machines that need it until none does.

// nextPreparation returns what the leader asks of Ceph, without the configuration.
func nextPreparation(v relation.View) storage.Preparation {
	s := v.Storage
	switch {
	case s == nil:
		return storage.Preparation{}
	case s.RotateTo > s.Generation && !awaitsAdminKey(v):
		return storage.Preparation{Generation: s.RotateTo}
	case len(s.Former) == 0:
		return storage.Preparation{Generation: s.Generation}
	}
	p := storage.Preparation{Generation: s.Generation, Retire: true}
	for _, g := range v.Nodes() {
		bag := bagOf(v, g.Unit)
		if bag.User != s.Node.Name {
			// The node may only be cut off, with its pods still writing.
			bag.OtherUsers = []string{storage.AnyUser}
		}
		if len(bag.OtherUsers) > 0 {
			p.Holders = append(p.Holders, storage.Holder{Addresses: v.CephAddresses(g), Users: bag.OtherUsers})
		}
	}
	return p
}

// rotationEnds reports whether the rotation is over, once Ceph has answered nextPreparation with p.
func rotationEnds(v relation.View, p storage.Prepared) bool {
	s := v.Storage
	if s == nil || !s.Rotating() || s.Generation < s.RotateTo || p.Generation != s.Generation {
		return false
	}
	retired := len(p.Former) == 0 || nextPreparation(v).Retire
	return retired && !awaitsAdminKey(v) && len(withoutNewKey(v)) == 0
}

func bagOf(v relation.View, unit ledger.Unit) relation.CephBag {
	return *cmp.Or(v.Records[unit].Ceph, new(relation.CephBag))
}

func awaitsAdminKey(v relation.View) bool {
	return v.Storage.Provider != "" && bagOf(v, v.Storage.Provider).AdminGeneration < v.Storage.RotateTo
}

// withoutNewKey lists the nodes that have not said that they use the ledger's node user.
func withoutNewKey(v relation.View) []ledger.Grant {
	return v.Select(func(g ledger.Grant) bool { return g.Role.IsNode() && bagOf(v, g.Unit).User != v.Storage.Node.Name })
}

// RotationAwaitsOnly lists the nodes that lack the new key, once all else is done: the old controller is deleted,
// and the old node user works only on the machines that may need it. A forced rotation can go on without such nodes.
func RotationAwaitsOnly(v relation.View) []ledger.Grant {
	s := v.Storage
	if s == nil || s.Generation < s.RotateTo || awaitsAdminKey(v) {
		return nil
	}
	for _, name := range s.Former {
		if u, _ := storage.ParseUser(v.ClusterID().Short(), name); !u.Node {
			return nil
		}
	}
	return withoutNewKey(v)
}

// RotationNeeds says what an operator must do before Ceph's keys can be replaced. It is empty if nothing is needed.
func RotationNeeds(v relation.View) string {
	s := v.Storage
	switch {
	case s == nil:
		return ""
	case !s.OwnUsers():
		return fmt.Sprintf("Coven did not make Ceph's user client.%s, and cannot replace its key; set %s and %s to a new user or to an administrator",
			s.Node.Name, catalog.OptCephUser, catalog.OptCephKey)
	case !v.Spec.WantsCeph():
		return "the cluster is letting go of Ceph, and has no administrator's key; relate Ceph or set its options again"
	}
	leader, _ := v.Leader()
	return bagOf(v, leader.Unit).RotationNeeds
}

// RotationWaitsFor names what the rotation of Ceph's keys waits for. It is empty if none is under way.
func RotationWaitsFor(v relation.View) string {
	s := v.Storage
	if s == nil || !s.Rotating() {
		return ""
	}
	var units []string
	for _, g := range withoutNewKey(v) {
		units = append(units, string(g.Unit))
	}
	switch needs := RotationNeeds(v); {
	case needs != "":
		return "an operator: " + needs
	case awaitsAdminKey(v):
		return string(s.Provider) + " to replace its administrator's key"
	case s.Generation < s.RotateTo:
		return "the leader to make new users in Ceph"
	case len(units) > 0:
		return strings.Join(units, ", ") + " to take up the new key to Ceph"
	}
	return "the leader to retire the old users in Ceph"
}
