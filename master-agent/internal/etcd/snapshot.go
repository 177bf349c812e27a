package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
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

// Salvage takes a snapshot of all that the machine's stopped member holds, with no
// need of a quorum. It works on a copy.
func (p *Pool) Salvage(ctx context.Context, self Member, path string) error {
	err := stageCopy()
	if err == nil {
		err = commitLog(stagingDir + "/member/wal")
	}
	if err == nil {
		err = p.runAlone(ctx, self, []string{"--force-new-cluster"}, func(ctx context.Context, c *Client) error { return c.Snapshot(ctx, path) })
	}
	if err != nil {
		err = fmt.Errorf("cannot read this master's data: %w", err)
	}
	return errors.Join(err, os.RemoveAll(stagingDir))
}

// stageCopy copies the member's data to the staging folder.
func stageCopy() error {
	err := clearStaging()
	if err == nil {
		err = checkRoom(stagingDir, DatabaseBytes())
	}
	if err == nil {
		err = os.CopyFS(stagingDir+"/member", os.DirFS(memberDir))
	}
	return err
}

// runAlone runs a cluster of one on the staging folder, and calls use once that serves.
// A copy keeps the cluster's ID, so it must not meet another member: it listens on
// loopback, and trusts an authority that signed none of them.
func (p *Pool) runAlone(ctx context.Context, self Member, flags []string, use func(context.Context, *Client) error) error {
	apart := []string{"--listen-peer-urls=" + httpsURL(loopback, catalog.EtcdPeerPort), "--peer-trusted-ca-file=" + kubeadm.PKIDir + "/ca.crt"}
	return p.runStaged(ctx, slices.Concat(firstFlags(self, Members{self}), apart, flags), func(ctx context.Context, c *Client) error {
		if _, err := await(ctx, c, func(s Status) bool { return s.Leader != 0 && s.Applied >= s.Committed }); err != nil {
			return err
		}
		return use(ctx, c)
	})
}

// commitLog marks the whole log as committed. A leader acknowledges a write before
// the others hear that it is committed, and --force-new-cluster would drop those.
func commitLog(dir string) error {
	err := commitWholeLog(dir)
	// A power cut may have torn the last entry, which nobody acknowledged then.
	if errors.Is(err, io.ErrUnexpectedEOF) && wal.Repair(zap.NewNop(), dir) {
		err = commitWholeLog(dir)
	}
	return err
}

func commitWholeLog(dir string) error {
	starts, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return err
	}
	if len(starts) == 0 {
		return fmt.Errorf("the log in %s has no start", dir)
	}
	log, err := wal.Open(zap.NewNop(), dir, starts[len(starts)-1])
	if err != nil {
		return err
	}
	_, state, entries, err := log.ReadAll()
	if err == nil && len(entries) > 0 {
		state.Commit = new(entries[len(entries)-1].GetIndex())
		err = log.Save(state, nil)
	}
	return errors.Join(err, log.Close())
}
