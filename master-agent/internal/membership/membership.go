// Package membership founds etcd, and joins, promotes and removes its members.
//
// The functions in decide.go decide who joins and who leaves, and do no I/O. Joiner
// carries that out on a master's own machine, and Members on the members of other masters.
package membership

import (
	"context"
	"net/netip"

	"coven/master-agent/internal/etcd"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Etcd is the calls that this package makes to etcd's members. via is the member that takes a call.
type Etcd interface {
	Status(ctx context.Context, via netip.Addr) (etcd.Status, error)
	Members(ctx context.Context, via netip.Addr) (etcd.Members, error)
	Voters(ctx context.Context, members etcd.Members) []etcd.Voter
	FindQuorum(ctx context.Context, addresses []netip.Addr, usable func(etcd.Quorum) bool) *etcd.Quorum
	Found(ctx context.Context, self etcd.Member, firstLedger func(cluster uint64) (ledger.Signed, error)) error
	AddLearner(ctx context.Context, via, address netip.Addr) (etcd.Member, error)
	CatchUp(ctx context.Context, self etcd.Member, via netip.Addr) error
	Promote(ctx context.Context, via netip.Addr, learner etcd.Member) error
	HandOver(ctx context.Context, from, to etcd.Member) error
	Remove(ctx context.Context, via netip.Addr, m etcd.Member) error
}

// Store is a unit's copy of the ledger and the records.
type Store interface {
	View() relation.View
	// Learn takes a ledger if it is newer than the unit's.
	Learn(ledger.Signed) error
	// Accept is Learn that fails unless the ledger has reached the disk.
	Accept(ledger.Signed) error
	// AcceptRestored is Accept for this master's own restore, which may have made new keys.
	AcceptRestored(ledger.Signed) error
}

// FindQuorum returns the answer of one of the masters whose etcd has a quorum, or nil.
// It also gives the store that etcd's ledger, which gossip may not have brought yet.
func FindQuorum(ctx context.Context, e Etcd, store Store, masters []ledger.Grant) *etcd.Quorum {
	var addresses []netip.Addr
	for _, g := range masters {
		addresses = append(addresses, g.Address)
	}
	return e.FindQuorum(ctx, addresses, func(q etcd.Quorum) bool {
		// A master that has not heard of a restore still serves the data from before it.
		return store.Learn(q.Ledger) == nil && q.Cluster == store.View().Cluster.EtcdID
	})
}

// MasterAt returns the grant of the master at an address.
func MasterAt(l ledger.Ledger, address netip.Addr) (ledger.Grant, bool) {
	for _, g := range l.Masters() {
		if g.Address == address {
			return g, true
		}
	}
	return ledger.Grant{}, false
}

// NameOf names an etcd member by its unit, for a message.
func NameOf(l ledger.Ledger, m etcd.Member) string {
	if g, ok := MasterAt(l, m.Address); ok {
		return string(g.Unit)
	}
	return "the member at " + m.Address.String()
}
