// Package ceph connects the cluster to Ceph, offers its StorageClasses, and fences lost nodes.
//
// The functions in decide.go make every decision about fences, and do no I/O. Fences carries them out.
package ceph

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	"coven/master-agent/internal/kube"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Ledger reads and changes the ledger.
type Ledger interface {
	View() relation.View
	Commit(context.Context, ledger.Change) error
}

// Blocklist is Ceph's list of the addresses that it refuses.
type Blocklist interface {
	// Block also breaks the locks that the addresses hold on the volumes.
	Block(ctx context.Context, addresses []netip.Addr, volumes []string) error
	Unblock(ctx context.Context, addresses []netip.Addr) error
}

// Fences is the leader's duty of shutting lost nodes out of Ceph, and of letting them in again.
type Fences struct {
	Ledger    Ledger
	Blocklist Blocklist
	// OutOfService reports whether a Node is declared lost, and Attached lists its volumes.
	OutOfService func(node string) bool
	Attached     func(ctx context.Context, node string) ([]string, error)
	Change       kube.Changer
	// Lock keeps a fence from being lifted while it is made.
	Lock sync.Locker
}

// Record commits a node's fence. That comes before Ceph hears of it, so that no fence is
// ever forgotten, and so that the node's addresses are still known after its grant has gone.
func (fs Fences) Record(ctx context.Context, g ledger.Grant) error {
	f, needed := NewFence(fs.Ledger.View(), g)
	if !needed {
		return nil
	}
	return fs.Change(fmt.Sprintf("fence %s at %s", g.Unit, f.Addresses), func() error {
		return fs.Ledger.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.AddFence(l, f) })
	})
}

// Fence returns nil once a node can no longer write to its volumes.
func (fs Fences) Fence(ctx context.Context, node string, volumes []string) error {
	fs.Lock.Lock()
	defer fs.Lock.Unlock()
	if g, granted := fs.Ledger.View().NodeNamed(node); granted {
		if err := fs.Record(ctx, g); err != nil {
			return err
		}
	}
	fences, err := ToBlock(fs.Ledger.View(), node)
	for _, f := range fences {
		if err := fs.Blocklist.Block(ctx, f.Addresses, volumes); err != nil {
			return err
		}
	}
	return err
}

// Lift lifts one fence whose machine has dropped its mounts. It takes one at a time,
// so that the last fence on an address is the one that frees it.
func (fs Fences) Lift(ctx context.Context) error {
	fs.Lock.Lock()
	defer fs.Lock.Unlock()
	f, free, found := NextLift(fs.Ledger.View(), func(node string) bool {
		if !fs.OutOfService(node) {
			return false
		}
		attached, err := fs.Attached(ctx, node)
		return err != nil || len(attached) > 0
	})
	if !found {
		return nil
	}
	return fs.Change("lift the fence of "+string(f.Unit), func() error {
		if len(free) > 0 {
			if err := fs.Blocklist.Unblock(ctx, free); err != nil {
				return err
			}
		}
		return fs.Ledger.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.LiftFence(l, f) })
	})
}
