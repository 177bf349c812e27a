package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"coven/shared/catalog"
)

// Salvage takes a snapshot of all that the machine's stopped member holds, with no
// need of a quorum. It works on a copy.
func (p *Pool) Salvage(ctx context.Context, self Member, path string) error {
	err := clearStaging()
	if err == nil {
		err = CheckRoomFor(memberDir+"/snap/db", stagingDir)
	}
	if err == nil {
		err = os.CopyFS(stagingDir+"/member", os.DirFS(memberDir))
	}
	if err == nil {
		err = commitLog(stagingDir + "/member/wal")
	}
	if err == nil {
		// The copy keeps the cluster's ID, so no other member may reach it.
		flags := append(firstFlags(self, Members{self}), "--force-new-cluster", "--listen-peer-urls="+httpsURL(loopback, catalog.EtcdPeerPort))
		err = p.runStaged(ctx, flags, func(ctx context.Context, c *Client) error {
			if _, err := await(ctx, c, func(s Status) bool { return s.Leader != 0 && s.Applied >= s.Committed }); err != nil {
				return err
			}
			return c.Snapshot(ctx, path)
		})
	}
	if err != nil {
		err = fmt.Errorf("cannot read this master's data: %w", err)
	}
	return errors.Join(err, os.RemoveAll(stagingDir))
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
