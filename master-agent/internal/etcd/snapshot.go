package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"coven/shared/backup"
	"coven/shared/host"
)

// Snapshot saves the member's data, with every write that was acknowledged
// before the call. The file appears only once it is verified.
func (c *Client) Snapshot(ctx context.Context, path string) error {
	if err := c.snapshot(ctx, path); err != nil {
		return fmt.Errorf("cannot take a snapshot of etcd: %w", err)
	}
	return nil
}

func (c *Client) snapshot(ctx context.Context, path string) error {
	// A read through the quorum returns once this member has caught up.
	if _, err := c.Ledger(ctx); err != nil {
		return err
	}
	s, err := c.Status(ctx)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := checkRoom(dir, s.Bytes); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	// After a failure the first error is the one that matters.
	defer func() { _ = pending.Cleanup() }()
	stream, err := c.v3.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	defer stream.Snapshot.Close()
	if _, err := io.Copy(pending, stream.Snapshot); err != nil {
		return err
	}
	if err := backup.CheckSnapshot(pending.Name()); err != nil {
		return err
	}
	return errors.Join(pending.CloseAtomicallyReplace(), host.SyncDir(dir))
}
