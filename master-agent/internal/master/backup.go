package master

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/spec"
)

// scratch returns the path for a snapshot that is needed until done is called.
func (m *master) scratch() (snapshot string, done func(), err error) {
	// The pattern is well formed, which is all that Glob can object to.
	left, _ := filepath.Glob(m.Path("scratch-*"))
	for _, dir := range left {
		// What a killed agent left is removed by the next that can.
		if age(dir) > abandonedAfter {
			_ = os.RemoveAll(dir)
		}
	}
	dir, err := os.MkdirTemp(m.Path(), "scratch-")
	if err != nil {
		return "", nil, fmt.Errorf("cannot make a working folder: %w", err)
	}
	return filepath.Join(dir, "etcd.db"), func() { _ = os.RemoveAll(dir) }, nil
}

// gather takes a snapshot at path, and returns all else that belongs in its backup.
func (m *master) gather(ctx context.Context, path string) (manifest backup.Manifest, err error) {
	keys, c, err := m.secrets.OwnEtcd()
	if err != nil {
		return manifest, err
	}
	manifest = backup.Manifest{Taken: time.Now().UTC().Truncate(time.Second), Secrets: keys.Authority.Secrets, GossipKey: m.GossipKey(), Vault: spec.Secrets{}}
	if err := c.Snapshot(ctx, path); err != nil {
		return manifest, err
	}
	var l ledger.Ledger
	if l, manifest.Ledger, err = backup.SnapshotLedger(path, m.Store.Model()); err != nil {
		return manifest, err
	}
	if l.Cluster != m.Store.Ledger().Cluster {
		return manifest, errors.New("this master has yet to get the restored data")
	}
	for _, ref := range l.SecretRefs() {
		value, held := m.Held(ref)
		if !held {
			return manifest, fmt.Errorf("this master lacks %.26s; try again, or on another master", ref)
		}
		manifest.Vault[ref] = value
	}
	pl, err := node.Payload(l.Spec.Payload)
	if err != nil {
		return manifest, err
	}
	manifest.Versions, manifest.Versions.Files = pl.Manifest, nil
	return manifest, nil
}

// sendBackup leaves the encryption to the operator, whose passphrase so stays at home.
func (m *master) sendBackup(w http.ResponseWriter, r *http.Request, _ agent.Caller) error {
	snapshot, done, err := m.scratch()
	if err != nil {
		return err
	}
	defer done()
	manifest, err := m.gather(r.Context(), snapshot)
	if err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	m.Log.Info("send a backup to an operator")
	return backup.Pack(w, manifest, snapshot)
}

func absolute(args catalog.Args, names ...string) error {
	for _, name := range names {
		if path := args[name]; path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%s=%q is not valid; give a path on the master that starts with /", name, path)
		}
	}
	return nil
}

func (m *master) backup(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	if err := absolute(args, catalog.ParamPath, catalog.ParamPassphraseFile); err != nil {
		return nil, err
	}
	passphrase, err := backup.ReadPassphrase(args[catalog.ParamPassphraseFile])
	if err != nil {
		return nil, err
	}
	path := args[catalog.ParamPath]
	if path == "" {
		path = m.Path("backups", time.Now().UTC().Format(stampLayout)+".backup")
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err = errors.Join(err, backup.CheckFree(path)); err != nil {
		return nil, err
	}
	snapshot, done, err := m.scratch()
	if err != nil {
		return nil, err
	}
	defer done()
	log("taking a snapshot of etcd")
	manifest, err := m.gather(ctx, snapshot)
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
