package ceph

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"coven/shared/relation"
)

// staleLocks is the leader's duty of breaking the locks that crashed clients have left. A lock's
// owner must be blocklisted first, which a node may not do.
type staleLocks struct {
	// attached lists the handles of the volumes that the masters have given to a node.
	attached func(ctx context.Context, node string) ([]string, error)
	evict    func(ctx context.Context, node string, at []netip.Addr, lock relation.StaleLock) error
}

// breakAll breaks the locks that the nodes ask for, but only on volumes that are their own.
func (s staleLocks) breakAll(ctx context.Context, v relation.View) error {
	var errs []error
	for _, g := range v.Nodes() {
		asked := bagOf(v, g.Unit).StaleLocks
		if len(asked) == 0 || Fenced(v, g.Node) {
			continue
		}
		own, err := s.attached(ctx, g.Node)
		if err != nil {
			return err
		}
		var evictions sync.WaitGroup
		failed := make([]error, len(own))
		for i, handle := range own {
			if n := slices.IndexFunc(asked, func(lock relation.StaleLock) bool { return lock.Handle == handle }); n >= 0 {
				evictions.Go(func() { failed[i] = s.evict(ctx, g.Node, evictableAt(v, g.Node), asked[n]) })
			}
		}
		evictions.Wait()
		if err := errors.Join(failed...); err != nil {
			errs = append(errs, fmt.Errorf("for %s: %w", g.Unit, err))
		}
	}
	return errors.Join(errs...)
}

func runEvict(ctx context.Context, node string, at []netip.Addr, lock relation.StaleLock) error {
	return runAt(ctx, "evict", at, "--volume="+lock.Handle, "--client="+lock.Client, "--node="+node)
}
