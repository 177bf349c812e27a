// Package recovery takes snapshots and backups, and restores a cluster from them.
//
// Decide and NextLedger decide whether a restore is safe and what it keeps, and do no I/O. Restorer carries them out.
package recovery

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/spec"
)

// Backups makes backups of the cluster.
type Backups struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
}

// scratchFile returns the path for a snapshot that is needed until done is called.
func scratchFile(u *agent.Unit) (snapshot string, done func(), err error) {
	// The pattern is well formed, which is all that Glob can object to.
	left, _ := filepath.Glob(u.Path("scratch-*"))
	for _, dir := range left {
		// What a killed agent left is removed by the next that can.
		if age(dir) > abandonedAfter {
			_ = os.RemoveAll(dir)
		}
	}
	dir, err := os.MkdirTemp(u.Path(), "scratch-")
	if err != nil {
		return "", nil, fmt.Errorf("cannot make a working folder: %w", err)
	}
	return filepath.Join(dir, "etcd.db"), func() { _ = os.RemoveAll(dir) }, nil
}

// gather takes a snapshot at path, and returns all else that belongs in its backup.
func (bs *Backups) gather(ctx context.Context, path string) (manifest backup.Manifest, err error) {
	keys, c, err := bs.Secrets.OwnEtcd()
	if err != nil {
		return manifest, err
	}
	manifest = backup.Manifest{Taken: time.Now().UTC().Truncate(time.Second), Secrets: keys.Ring.Founding, GossipKey: bs.Unit.GossipKey(), Vault: spec.Secrets{}}
	if err := c.Snapshot(ctx, path); err != nil {
		return manifest, err
	}
	var l ledger.Ledger
	if l, manifest.Ledger, err = backup.SnapshotLedger(path, bs.Unit.Replica.Store.Model()); err != nil {
		return manifest, err
	}
	if l.Cluster != bs.Unit.Replica.Ledger().Cluster {
		return manifest, errors.New("this master has yet to get the restored data")
	}
	for _, ref := range l.SecretRefs() {
		value, held := bs.Unit.Vault.Get(ref)
		if !held {
			return manifest, fmt.Errorf("this master lacks %.26s; try again, or on another master", ref)
		}
		manifest.Vault[ref] = value
	}
	pl, err := node.OpenPayload(l.Spec.Payload)
	if err != nil {
		return manifest, err
	}
	manifest.Versions, manifest.Versions.Files = pl.Manifest, nil
	return manifest, nil
}

// Send sends an operator a backup. The operator encrypts it, so the passphrase never leaves their machine.
func (bs *Backups) Send(w http.ResponseWriter, r *http.Request, _ agent.Caller) error {
	snapshot, done, err := scratchFile(bs.Unit)
	if err != nil {
		return err
	}
	defer done()
	manifest, err := bs.gather(r.Context(), snapshot)
	if err != nil {
		return fmt.Errorf("%s: %w", bs.Unit.Name, err)
	}
	bs.Unit.Log.Info("send a backup to an operator")
	return backup.Pack(w, manifest, snapshot)
}

// Seal takes a backup that is encrypted to recipients, and keeps it in a local file until use returns.
func (bs *Backups) Seal(ctx context.Context, to catalog.Recipients, use func(backup.Sealed) error) error {
	snapshot, done, err := scratchFile(bs.Unit)
	if err != nil {
		return err
	}
	defer done()
	manifest, err := bs.gather(ctx, snapshot)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(snapshot+".backup", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	pack := func(w io.Writer) error { return backup.Pack(w, manifest, snapshot) }
	if err := backup.Encrypt(io.MultiWriter(etcd.WithSpaceCheck(f), hash), pack, to...); err != nil {
		return fmt.Errorf("cannot encrypt the backup: %w", err)
	}
	size, err := f.Seek(0, io.SeekCurrent)
	// The upload may be slow, and does not need the snapshot's room on the disk.
	if err := errors.Join(err, os.Remove(snapshot)); err != nil {
		return err
	}
	return use(backup.Sealed{Path: f.Name(), SHA256: hex.EncodeToString(hash.Sum(nil)), Bytes: size, Taken: manifest.Taken})
}

// Save is the action that writes an encrypted backup on the master.
func (bs *Backups) Save(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	if err := backup.CheckAbsolute(args, catalog.ParamPath, catalog.ParamPassphraseFile); err != nil {
		return nil, err
	}
	passphrase, err := backup.ReadPassphrase(args[catalog.ParamPassphraseFile])
	if err != nil {
		return nil, err
	}
	path := args[catalog.ParamPath]
	if path == "" {
		path = bs.Unit.Path("backups", time.Now().UTC().Format(stampLayout)+".backup")
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err = errors.Join(err, backup.CheckFree(path)); err != nil {
		return nil, err
	}
	snapshot, done, err := scratchFile(bs.Unit)
	if err != nil {
		return nil, err
	}
	defer done()
	log("taking a snapshot of etcd")
	manifest, err := bs.gather(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	log("encrypting and verifying " + path)
	b, err := backup.Write(path, passphrase, false, func(w io.Writer) error {
		if err := etcd.CheckRoomFor(snapshot, filepath.Dir(path)); err != nil {
			return err
		}
		return backup.Pack(w, manifest, snapshot)
	})
	if err != nil {
		return nil, err
	}
	return api.Results{"path": path, "sha256": b.SHA256, "revision": strconv.FormatUint(b.Saved.Spec.Revision, 10)}, nil
}
