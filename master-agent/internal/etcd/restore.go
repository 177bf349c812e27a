package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/types"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
)

// A restore makes a whole member's data with no etcd running, with the next
// epoch's ledger in it. Renaming that to restoredDir commits the restore: from
// then on every pass of the agent sees to it that the data takes over.

const (
	restoredDir = kubeadm.EtcdDataDir + "/restored"
	// revisionsPerEpoch is more than a cluster writes between two restores. So
	// revisions grow even if one backup is restored twice.
	revisionsPerEpoch = 1_000_000_000_000
	claimKey          = "/coven/restoring"
	// claimLease is how many seconds the claim of a master that died holds.
	claimLease = 20
)

func errClaimed(by []byte) error {
	return fmt.Errorf("%s is restoring the cluster, or was within the last %d seconds; wait for it", by, claimLease)
}

// ClaimRestore keeps other masters from restoring, and from changing the ledger, until release
// is called. The restore would undo what they did meanwhile.
func (c *Client) ClaimRestore(ctx context.Context, unit ledger.Unit) (release func(), err error) {
	granted, err := call(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) { return c.v3.Grant(ctx, claimLease) })
	// A full etcd takes no claim, and is a reason to restore.
	if errors.Is(err, ErrFull) {
		return func() {}, nil
	}
	if err != nil {
		return nil, err
	}
	txn, err := call(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return c.v3.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(claimKey), "=", 0)).
			Then(clientv3.OpPut(claimKey, string(unit), clientv3.WithLease(granted.ID))).Else(clientv3.OpGet(claimKey)).Commit()
	})
	if err != nil {
		return nil, err
	}
	if !txn.Succeeded {
		return nil, errClaimed(txn.Responses[0].GetResponseRange().Kvs[0].Value)
	}
	session, err := concurrency.NewSession(c.v3, concurrency.WithLease(granted.ID), concurrency.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	// The claim is left to run out, which gives the new ledger time to spread.
	return session.Orphan, nil
}

// SnapshotVersion checks a snapshot's structure, and returns the minor version of
// etcd that its data is for, such as "3.6.0".
func SnapshotVersion(path string) (string, error) {
	s, err := snapshot.NewV3(zap.NewNop()).Status(path)
	if err != nil {
		return "", fmt.Errorf("cannot use snapshot %s: %w", path, err)
	}
	return s.Version, nil
}

// RestoredCluster is the identity of the new one-member etcd cluster that a snapshot is restored into.
type RestoredCluster struct {
	// ID is the new cluster's. It keeps the old members out.
	ID    uint64
	self  Member
	token string
}

// NewRestoredCluster chooses the new cluster's identity.
func NewRestoredCluster(self Member) (RestoredCluster, error) {
	r := RestoredCluster{self: self, token: rand.Text()}
	urls, err := types.NewURLsMap(r.initialCluster())
	if err != nil {
		return r, err
	}
	cluster, err := membership.NewClusterFromURLsMap(zap.NewNop(), r.token, urls)
	if err != nil {
		return r, err
	}
	r.ID = uint64(cluster.ID())
	return r, nil
}

func (r RestoredCluster) initialCluster() string { return r.self.Name + "=" + peerURL(r.self.Address) }

// Restoration is the data that a RestoredCluster gets.
type Restoration struct {
	Snapshot string
	// Ledger replaces the snapshot's, and Epochs is how many it is ahead.
	Ledger ledger.Signed
	Epochs uint64
	// Nodes are deleted.
	Nodes []string
	// Rewrite is set if keys were rotated since the snapshot. It returns a Secret as it is to be stored, or nil if it stays.
	Rewrite func([]byte) ([]byte, error)
}

// TrustConfigMap is where the API servers publish every authority that they have trusted, in kube-system.
const TrustConfigMap = "extension-apiserver-authentication"

// Commit makes the data and commits the restore. It leaves the member's own alone.
func (r RestoredCluster) Commit(data Restoration) error {
	err := clearStaging()
	if err == nil {
		err = CheckRoomFor(data.Snapshot, stagingDir)
	}
	if err == nil {
		err = r.build(stagingDir, data)
	}
	if err == nil {
		err = errors.Join(markStaged(r.ID), host.Save(filepath.Join(stagingDir, "member", foundingFile), data.Ledger))
	}
	if err == nil {
		err = move(stagingDir+"/member", restoredDir)
	}
	if err != nil {
		err = fmt.Errorf("cannot restore etcd's data: %w", err)
	}
	return errors.Join(err, os.RemoveAll(stagingDir))
}

func (r RestoredCluster) build(dir string, data Restoration) error {
	// With the history marked as compacted, every watcher lists anew.
	err := snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: data.Snapshot, OutputDataDir: dir, Name: r.self.Name, PeerURLs: []string{peerURL(r.self.Address)},
		InitialCluster: r.initialCluster(), InitialClusterToken: r.token,
		RevisionBump: data.Epochs * revisionsPerEpoch, MarkCompacted: true,
	})
	if err != nil {
		return err
	}
	snapDir := filepath.Join(dir, "member", "snap")
	db := backend.NewDefaultBackend(zap.NewNop(), filepath.Join(snapDir, "db"))
	// An alarm would outlive the member that raised it, and refuse every write.
	tx := db.BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeDeleteBucket(schema.Alarm)
	tx.UnsafeCreateBucket(schema.Alarm)
	tx.Unlock()
	store := mvcc.NewStore(zap.NewNop(), db, &lease.FakeLessor{}, mvcc.StoreConfig{})
	// The old holders of these would keep the lead, or get traffic, until they ran out.
	for _, prefix := range []string{leaderPrefix + "/", claimKey, "/registry/masterleases/"} {
		store.DeleteRange([]byte(prefix), []byte(clientv3.GetPrefixRangeEnd(prefix)))
	}
	for _, component := range []string{"kube-controller-manager", "kube-scheduler"} {
		store.DeleteRange([]byte("/registry/leases/kube-system/"+component), nil)
	}
	for _, node := range data.Nodes {
		store.DeleteRange([]byte("/registry/minions/"+node), nil)
	}
	if data.Rewrite != nil {
		store.DeleteRange([]byte("/registry/configmaps/kube-system/"+TrustConfigMap), nil)
		if err := rewriteSecrets(store, data.Rewrite); err != nil {
			return errors.Join(err, store.Close(), db.Close())
		}
	}
	store.Put([]byte(ledgerKey), data.Ledger, lease.NoLease)
	// A snapshot is as large as the database once was, which may be over the quota.
	compacted, err := store.Compact(traceutil.TODO(), store.Rev())
	if err == nil {
		<-compacted
	}
	store.Commit()
	// A disk with no room for a second copy is no reason to give up the first.
	if err = errors.Join(err, store.Close()); err == nil && checkRoom(dir, db.SizeInUse()) == nil {
		err = db.Defrag()
	}
	return errors.Join(err, db.Close(), host.SyncDir(snapDir))
}

// RestoredLedger returns the ledger of a committed restore whose data has yet to
// take over, and nil if there is none.
func (Folder) RestoredLedger() (ledger.Signed, error) {
	return host.LoadOptional[ledger.Signed](filepath.Join(restoredDir, foundingFile))
}

// AdoptRestored makes that data the member's, which must have none.
func (Folder) AdoptRestored() error {
	if HasData() {
		return fmt.Errorf("%s holds a member's data already", memberDir)
	}
	return move(restoredDir, memberDir)
}

// DiscardRestored deletes that data.
func (Folder) DiscardRestored() error {
	return errors.Join(move(restoredDir, stagingDir), os.RemoveAll(stagingDir))
}
