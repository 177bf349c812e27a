package recovery

import (
	"context"
	"fmt"

	"coven/master-agent/internal/etcd"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/payload"
)

// Prepare takes a snapshot of etcd before a master's first step to another payload.
func (s *Snapshots) Prepare(ctx context.Context, from, to ledger.Setup) error {
	if from.Etcd == to.Etcd {
		return nil
	}
	if err := s.snapshot(ctx, beforeUpgrade, fmt.Sprint(to.Revision)); err != nil {
		return fmt.Errorf("cannot take the snapshot that comes before an upgrade: %w", err)
	}
	return nil
}

// RollbackTarget keeps an etcd of the next minor version once it has answered: it may
// have moved its data on, which the older could not read.
func (s *Snapshots) RollbackTarget(ctx context.Context, good, tried ledger.Setup) ledger.Setup {
	if good.Etcd == tried.Etcd {
		return good
	}
	was, wasErr := node.OpenPayload(good.Etcd)
	now, nowErr := node.OpenPayload(tried.Etcd)
	if wasErr != nil || nowErr != nil || payload.SameMinor(was.Etcd, now.Etcd) {
		return good
	}
	ctx, cancel := context.WithTimeout(ctx, etcd.LocalTimeout)
	defer cancel()
	if _, c, err := s.Secrets.OwnEtcd(); err == nil {
		if status, err := c.Status(ctx); err == nil && payload.SameMinor(status.Version, now.Etcd) {
			good.Etcd = tried.Etcd
		}
	}
	return good
}
