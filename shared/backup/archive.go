// Package backup reads and writes the file that a cluster is restored from, and finds the units that have survived
// a disaster.
//
// The file is a gzipped tar archive of manifest.json and etcd.db, encrypted in the
// format of age: with a passphrase, or for a scheduled backup to public keys.
package backup

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"coven/shared/agent/api"
	"coven/shared/format"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
)

// Every later format starts with the same entry, so that its version can be read.
const (
	manifestEntry    = "manifest.json"
	snapshotEntry    = "etcd.db"
	maxManifestBytes = 512 << 20
)

// Manifest is all of a backup but etcd's snapshot.
type Manifest struct {
	APIVersion string    `json:"apiVersion"`
	Taken      time.Time `json:"taken"`
	// Versions is the manifest of the cluster's payload, without its files.
	Versions payload.Manifest `json:"versions"`
	// Ledger is the one in the snapshot. It holds the spec.
	Ledger    ledger.Signed `json:"ledger"`
	Secrets   api.Secrets   `json:"secrets"`
	GossipKey []byte        `json:"gossipKey"`
	Vault     spec.Secrets  `json:"vault,omitempty"`
}

// Contents is a manifest that was read and checked.
type Contents struct {
	Manifest
	// Saved is the manifest's ledger.
	Saved    ledger.Ledger
	ModelKey ed25519.PrivateKey
}

// Model returns the public half of the model's first key.
func (c Contents) Model() ledger.Key { return ledger.KeyOf(c.ModelKey) }

// CheckPayload refuses a payload that cannot run the newest spec on the backup's data.
func (c Contents) CheckPayload(p *payload.Payload, newest ledger.Ledger) error {
	switch want := newest.Spec.Payload; {
	case p.ID != want && want == c.Saved.Spec.Payload:
		return fmt.Errorf("payload %.12s is not the cluster's; use payload %.12s, of Kubernetes %s", p.ID, want, c.Versions.Kubernetes)
	case p.ID != want:
		return fmt.Errorf("payload %.12s is not the cluster's, which was upgraded after the backup; use payload %.12s", p.ID, want)
	case want == c.Saved.Spec.Payload:
		return nil
	}
	if err := payload.CheckUpgrade(c.Versions, p.Manifest); err != nil {
		return fmt.Errorf("the backup is too old for the payload that the cluster has moved to, so it takes a later one: %w", err)
	}
	return nil
}

// Pack writes a backup that is not encrypted yet, with the snapshot at a path.
func Pack(w io.Writer, m Manifest, snapshot string) error {
	m.APIVersion = cmp.Or(m.APIVersion, format.Version)
	manifest, err := json.Marshal(m)
	if err != nil {
		return err
	}
	f, size, err := openSized(snapshot)
	if err != nil {
		return err
	}
	defer f.Close()
	// The level is a valid one.
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	archive := tar.NewWriter(zipped)
	begin := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: m.Taken})
	}
	if err := begin(manifestEntry, int64(len(manifest))); err != nil {
		return err
	}
	if _, err := archive.Write(manifest); err != nil {
		return err
	}
	if err := begin(snapshotEntry, size); err != nil {
		return err
	}
	if err := copySnapshot(archive, f, size); err != nil {
		return err
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// unpack reads r to its end, because gzip and age verify their checksums only there.
func unpack(r io.Reader, snapshot io.Writer) (c Contents, err error) {
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return c, err
	}
	archive := tar.NewReader(zipped)
	next := func(name string) (size int64, err error) {
		header, err := archive.Next()
		if err != nil {
			return 0, fmt.Errorf("cannot find %s in it: %w", name, err)
		}
		if header.Name != name {
			return 0, fmt.Errorf("it holds %.40q in place of %s", header.Name, name)
		}
		return header.Size, nil
	}
	if _, err := next(manifestEntry); err != nil {
		return c, err
	}
	manifest, err := io.ReadAll(io.LimitReader(archive, maxManifestBytes))
	if err == nil {
		c, err = parse(manifest)
	}
	if err != nil {
		return Contents{}, err
	}
	size, err := next(snapshotEntry)
	if err == nil {
		err = copySnapshot(snapshot, archive, size)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, zipped)
	}
	if err != nil {
		return Contents{}, err
	}
	return c, nil
}

func parse(manifest []byte) (c Contents, err error) {
	var unknown []string
	c.Manifest, unknown, err = format.Decode[Manifest](manifest)
	if err = cmp.Or(err, format.Refuse(unknown)); err != nil {
		return c, err
	}
	if len(c.Secrets.ModelSeed) != ed25519.SeedSize || len(c.Secrets.PKI) == 0 || len(c.GossipKey) == 0 {
		return c, errors.New("it lacks the cluster's keys")
	}
	c.ModelKey = ed25519.NewKeyFromSeed(c.Secrets.ModelSeed)
	c.Saved, err = ledger.Open(c.Model(), c.Ledger)
	return c, cmp.Or(err, c.Saved.Understood())
}
