package etcd

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
)

func withStore(t *testing.T, path string, f func(mvcc.KV)) {
	t.Helper()
	db := backend.NewDefaultBackend(zap.NewNop(), path)
	store := mvcc.NewStore(zap.NewNop(), db, &lease.FakeLessor{}, mvcc.StoreConfig{})
	f(store)
	if err := errors.Join(store.Close(), db.Close()); err != nil {
		t.Fatal(err)
	}
}

// snapshotOf ends a database with its digest, as etcd does.
func snapshotOf(t *testing.T, db string) string {
	t.Helper()
	data, err := os.ReadFile(db)
	sum := sha256.Sum256(data)
	if err = errors.Join(err, os.WriteFile(db+".snapshot", append(data, sum[:]...), 0o600)); err != nil {
		t.Fatal(err)
	}
	return db + ".snapshot"
}

func TestRestoredDataIsAheadAndHasNoOldLeader(t *testing.T) {
	db := filepath.Join(t.TempDir(), "db")
	withStore(t, db, func(store mvcc.KV) {
		for _, key := range []string{
			ledgerKey, leaderPrefix + "/1f", claimKey, "/registry/masterleases/192.0.2.9", "/registry/leases/kube-system/kube-scheduler",
			"/registry/minions/a", "/registry/minions/ab",
		} {
			store.Put([]byte(key), []byte("old"), lease.NoLease)
		}
	})
	ids := map[uint64]bool{}
	// The second round restores data that was itself restored, and skips an epoch.
	for _, round := range []struct{ epochs, want uint64 }{{1, 1}, {2, 3}} {
		birth, err := NewRestoredCluster(Member{Name: "master-1", Address: netip.MustParseAddr("192.0.2.1")})
		dir, snapshot := t.TempDir(), snapshotOf(t, db)
		_, unsound := SnapshotVersion(snapshot)
		if err = errors.Join(err, unsound, birth.build(dir, Restoration{Snapshot: snapshot, Ledger: []byte("new"), Epochs: round.epochs, Nodes: []string{"a"}})); err != nil {
			t.Fatal(err)
		}
		ids[birth.ID], db = true, filepath.Join(dir, "member", "snap", "db")
		withStore(t, db, func(store mvcc.KV) {
			all, err := store.Range(t.Context(), []byte("/"), []byte("0"), mvcc.RangeOptions{})
			if err != nil {
				t.Fatal(err)
			}
			var got string
			for i := range all.KVs {
				got += fmt.Sprintf("%s=%s ", all.KVs[i].Key, all.KVs[i].Value)
			}
			if want := "/coven/ledger=new /registry/minions/ab=old "; got != want || uint64(all.Rev)/revisionsPerEpoch != round.want {
				t.Errorf("revision %d holds %s; want %s after %d jumps", all.Rev, got, want, round.want)
			}
			if _, err := store.Range(t.Context(), []byte(ledgerKey), nil, mvcc.RangeOptions{Rev: 100}); !errors.Is(err, mvcc.ErrCompacted) {
				t.Errorf("a read at an old revision got %v", err)
			}
		})
	}
	if len(ids) != 2 {
		t.Error("two restores at one address got the same cluster ID")
	}
}

func TestRestoredDataHasNoRoomForWhatWasDeleted(t *testing.T) {
	db, dir := filepath.Join(t.TempDir(), "db"), t.TempDir()
	withStore(t, db, func(store mvcc.KV) {
		for i := range 20 {
			store.Put(fmt.Append(nil, "/filler/", i), make([]byte, 900_000), lease.NoLease)
		}
		store.DeleteRange([]byte("/filler/"), []byte("/filler0"))
	})
	birth, err := NewRestoredCluster(Member{Name: "master-1", Address: netip.MustParseAddr("192.0.2.1")})
	if err = errors.Join(err, birth.build(dir, Restoration{Snapshot: snapshotOf(t, db), Ledger: []byte("new"), Epochs: 1})); err != nil {
		t.Fatal(err)
	}
	restored := backend.NewDefaultBackend(zap.NewNop(), filepath.Join(dir, "member", "snap", "db"))
	defer restored.Close()
	if size := restored.Size(); size > 1<<20 {
		t.Errorf("the restored database counts %d bytes against the quota", size)
	}
}
