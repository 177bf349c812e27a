package etcd

import (
	"errors"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
)

func TestSalvageKeepsWritesWhoseCommitNeverArrived(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "wal")
	log, err := wal.Create(zap.NewNop(), dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	var entries []*raftpb.Entry
	for i := range uint64(5) {
		entries = append(entries, &raftpb.Entry{Term: new(uint64(2)), Index: new(i + 1)})
	}
	if err := errors.Join(log.Save(&raftpb.HardState{Term: new(uint64(2)), Commit: new(uint64(3))}, entries), log.Close(), commitLog(dir)); err != nil {
		t.Fatal(err)
	}
	state, err := wal.Verify(zap.NewNop(), dir, &walpb.Snapshot{})
	if err != nil || state.GetCommit() != 5 || state.GetTerm() != 2 {
		t.Errorf("the log's state is %v, %v; want all five entries committed", state, err)
	}
}
