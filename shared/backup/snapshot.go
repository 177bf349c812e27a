package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"coven/shared/ledger"
)

// These find the ledger in a snapshot: the bucket with every revision of every key, and the key.
const (
	revisionsBucket = "key"
	ledgerKey       = "/coven/ledger"
)

// pageBytes divides the size of every etcd database.
const pageBytes = 512

// copySnapshot copies a snapshot of etcd, and checks it against the digest that
// etcd put at its end.
func copySnapshot(to io.Writer, from io.Reader, size int64) error {
	if size < pageBytes || size%pageBytes != sha256.Size {
		return errors.New("it is cut short, or is no snapshot of etcd")
	}
	from, hash := io.TeeReader(from, to), sha256.New()
	if _, err := io.CopyN(hash, from, size-sha256.Size); err != nil {
		return err
	}
	want := make([]byte, sha256.Size)
	if _, err := io.ReadFull(from, want); err != nil {
		return err
	}
	if !bytes.Equal(hash.Sum(nil), want) {
		return errors.New("etcd's data does not match its checksum")
	}
	return nil
}

func openSized(path string) (*os.File, int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, info.Size(), nil
}

// CheckSnapshot reads a whole snapshot of etcd, and refuses one that is damaged.
func CheckSnapshot(path string) error {
	f, size, err := openSized(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := copySnapshot(io.Discard, f, size); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// SnapshotLedger returns the ledger in a snapshot that has passed CheckSnapshot,
// and refuses the snapshot of another model.
func SnapshotLedger(path string, model ledger.Key) (l ledger.Ledger, signed ledger.Signed, err error) {
	if signed, err = lastLedger(path); err == nil {
		l, err = ledger.Open(model, signed)
	}
	if errors.Is(err, ledger.ErrSignature) {
		err = errors.New("it is that of another cluster")
	}
	if err != nil {
		return l, nil, fmt.Errorf("cannot use snapshot %s: %w", path, err)
	}
	return l, signed, nil
}

func lastLedger(path string) (signed ledger.Signed, err error) {
	// The snapshot's checksum also passes for data that was damaged on etcd's disk. bbolt trusts every page, and
	// panics or faults on those.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			signed, err = nil, errPages
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	db, err := bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) error {
		if err := checkPages(file, tx.Cursor().Bucket()); err != nil {
			return err
		}
		if revisions := tx.Bucket([]byte(revisionsBucket)); revisions != nil {
			if err := checkPages(file, revisions); err != nil {
				return err
			}
			cursor := revisions.Cursor()
			for revision, value := cursor.Last(); revision != nil; revision, value = cursor.Prev() {
				var kv mvccpb.KeyValue
				if err := proto.Unmarshal(value, &kv); err != nil || string(kv.Key) == ledgerKey {
					signed = kv.Value
					return err
				}
			}
		}
		return errors.New("it holds no ledger, so it is not of a cluster of Coven's")
	})
	return signed, err
}

// A page of the database starts with its number, its kind and its count of entries.
// Each entry of a branch ends with the number of a child.
const (
	headerBytes = 16
	kindAt      = 8
	countAt     = 10
	entryBytes  = 16
	childAt     = 8

	branchPage = 1
	leafPage   = 2
)

var errPages = errors.New("etcd's data in it is damaged; use another")

// checkPages refuses a bucket whose pages do not form a tree, or are all empty. In such a bucket a cursor loops
// forever, and so does bbolt's own check.
func checkPages(file io.ReaderAt, b *bolt.Bucket) error {
	if b.Root() == 0 {
		// A small bucket is one leaf, inside its parent's page.
		if b.Stats().InlineBucketInuse == 0 {
			return errPages
		}
		return nil
	}
	pageSize, keys := int64(b.Tx().DB().Info().PageSize), 0
	pages, seen := uint64(b.Tx().Size()/pageSize), map[uint64]bool{}
	var header [headerBytes]byte
	for queue := []uint64{uint64(b.Root())}; len(queue) > 0; queue = queue[1:] {
		page := queue[0]
		if page >= pages || seen[page] {
			return errPages
		}
		seen[page] = true
		at := int64(page) * pageSize
		if _, err := file.ReadAt(header[:], at); err != nil {
			return errPages
		}
		kind, count := binary.NativeEndian.Uint16(header[kindAt:]), int(binary.NativeEndian.Uint16(header[countAt:]))
		if kind == leafPage {
			keys += count
			continue
		}
		entries := make([]byte, count*entryBytes)
		if _, err := file.ReadAt(entries, at+headerBytes); err != nil || kind != branchPage || count == 0 {
			return errPages
		}
		for i := range count {
			queue = append(queue, binary.NativeEndian.Uint64(entries[i*entryBytes+childAt:]))
		}
	}
	if keys == 0 && len(seen) > 1 {
		return errPages
	}
	return nil
}
