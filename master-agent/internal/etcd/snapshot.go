package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"coven/shared/backup"
	"coven/shared/host"
)

// spareBytes is what a copy of the data must leave free, since etcd may share its disk.
const spareBytes = 512 << 20

func checkRoom(dir string, size int64) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return fmt.Errorf("cannot measure the disk of %s: %w", dir, err)
	}
	if free := int64(fs.Bavail) * fs.Bsize; free < size+spareBytes {
		return fmt.Errorf("%s has %d MiB free and needs %d; make room", dir, free>>20, (size+spareBytes)>>20)
	}
	return nil
}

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
