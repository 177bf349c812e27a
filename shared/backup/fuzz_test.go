package backup

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"coven/shared/ledger"
	"coven/test/fuzzing"
)

// withChecksum pads data to whole pages, and ends it as etcd does.
func withChecksum(data []byte) []byte {
	data = slices.Concat(data, make([]byte, -len(data)&(pageBytes-1)))
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func plainArchive(t testing.TB, manifest, snapshot []byte) []byte {
	return fuzzing.Tar(t, fuzzing.Entry{Name: manifestEntry, Data: manifest}, fuzzing.Entry{Name: snapshotEntry, Data: snapshot})
}

// FuzzContents starts inside the encryption and the compression.
func FuzzContents(f *testing.F) {
	manifest, snapshot := fuzzing.JSON(f, sampleManifest(f)), withChecksum([]byte("data"))
	f.Add(manifest, false)
	f.Add(plainArchive(f, manifest, snapshot), true)
	f.Fuzz(func(t *testing.T, data []byte, isTar bool) {
		if !isTar {
			data = plainArchive(t, data, snapshot)
		}
		var c Contents
		var err error
		var got, packed, again bytes.Buffer
		if fuzzing.Bounded(t, len(data), func() { c, err = unpack(bytes.NewReader(fuzzing.Gzip(t, data)), &got) }); err != nil {
			if c.ModelKey != nil {
				t.Errorf("keys come with the error %v", err)
			}
			return
		}
		_, err = ledger.Open(c.Model(), c.Ledger)
		must(t, err)
		must(t, Pack(&packed, c.Manifest, put(t, got.Bytes())))
		d, err := unpack(&packed, &again)
		if err != nil || !bytes.Equal(fuzzing.JSON(t, d.Manifest), fuzzing.JSON(t, c.Manifest)) || !bytes.Equal(again.Bytes(), got.Bytes()) {
			t.Errorf("%+v comes back as %+v, %v", c.Manifest, d.Manifest, err)
		}
	})
}

// FuzzFile holds that no change to an encrypted backup changes what is read from it.
func FuzzFile(f *testing.F) {
	manifest, snapshot := fuzzing.JSON(f, sampleManifest(f)), withChecksum([]byte("data"))
	var file bytes.Buffer
	fuzzing.Check(f, encrypt(&file, passphrase, func(w io.Writer) error { return Pack(w, sampleManifest(f), fuzzing.Put(f, "snapshot", snapshot)) }))
	f.Add(file.Bytes())
	// Work factors up to the limit are allowed, and take seconds.
	costly := regexp.MustCompile(` 1[0-9]\n`)
	f.Fuzz(func(t *testing.T, data []byte) {
		if costly.Match(data) {
			return
		}
		var b File
		var err error
		var got bytes.Buffer
		fuzzing.Bounded(t, len(data), func() { b, err = Read(put(t, data), passphrase, &got) })
		if err != nil && bytes.Equal(data, file.Bytes()) {
			t.Errorf("the backup itself does not read: %v", err)
		}
		if err == nil && (!bytes.Equal(fuzzing.JSON(t, b.Manifest), manifest) || !bytes.Equal(got.Bytes(), snapshot)) {
			t.Errorf("it reads as %+v", b.Manifest)
		}
	})
}

// database is one of etcd's in small pages, with that many other keys after the
// ledger. root is where the first page of those lies.
func database(t testing.TB, signed ledger.Signed, others int) (data []byte, root int) {
	db, err := bolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bolt.Options{PageSize: 2 * pageBytes, NoSync: true})
	fuzzing.Check(t, err)
	defer db.Close()
	fuzzing.Check(t, db.Update(func(tx *bolt.Tx) error {
		revisions, err := tx.CreateBucket([]byte(revisionsBucket))
		fuzzing.Check(t, err)
		kv := &mvccpb.KeyValue{Key: []byte(ledgerKey), Value: signed}
		for i := range others + 1 {
			value, err := proto.Marshal(kv)
			fuzzing.Check(t, err)
			fuzzing.Check(t, revisions.Put(fmt.Appendf(nil, "%08d", i), value))
			kv = &mvccpb.KeyValue{Key: []byte("/registry/pods/a"), Value: []byte("pod")}
		}
		return nil
	}))
	var out bytes.Buffer
	fuzzing.Check(t, db.View(func(tx *bolt.Tx) error {
		root = int(tx.Bucket([]byte(revisionsBucket)).Root()) * db.Info().PageSize
		_, err := tx.WriteTo(&out)
		return err
	}))
	return out.Bytes(), root
}

func TestTheLedgerIsFoundInATreeOfAnyDepth(t *testing.T) {
	for _, others := range []int{0, 5, 30, 5000} {
		data, _ := database(t, ledger.Signed("ledger"), others)
		if got, err := lastLedger(put(t, withChecksum(data))); err != nil || string(got) != "ledger" {
			t.Errorf("before %d other keys: got %q, %v", others, got, err)
		}
	}
}

// FuzzSnapshot damages the data before its checksum is taken, as a bad disk under etcd does.
func FuzzSnapshot(f *testing.F) {
	m := sampleManifest(f)
	model := ledger.KeyOf(ed25519.NewKeyFromSeed(m.Secrets.ModelSeed))
	sound, root := database(f, m.Ledger, 30)
	_, _, err := SnapshotLedger(fuzzing.Put(f, "sound", withChecksum(sound)), model)
	fuzzing.Check(f, err)
	inline, _ := database(f, ledger.Signed("short"), 0)
	// An edit is two bytes of a place and one of a value, so the other pages stay where they are.
	edit := func(at int, value byte) []byte { return append(binary.BigEndian.AppendUint16(nil, uint16(at)), value) }
	f.Add(true, uint16(0), []byte(nil))
	f.Add(false, uint16(len(sound)-root), []byte(nil))
	// The root page gets another number, then a child far away, and then itself as a child.
	child := root + headerBytes + entryBytes + childAt
	for _, edits := range [][]byte{edit(root, 99), edit(child+3, 64), edit(child, byte(root/(2*pageBytes)))} {
		f.Add(false, uint16(0), edits)
	}
	f.Fuzz(func(t *testing.T, small bool, cut uint16, edits []byte) {
		data := slices.Clone(sound)
		if small {
			data = slices.Clone(inline)
		}
		for ; len(edits) >= 3; edits = edits[3:] {
			data[int(binary.BigEndian.Uint16(edits))%len(data)] = edits[2]
		}
		data = data[:len(data)-int(cut)%len(data)]
		path := put(t, withChecksum(data))
		if CheckSnapshot(path) != nil {
			return
		}
		if _, signed, err := SnapshotLedger(path, model); err == nil && !bytes.Equal(signed, m.Ledger) {
			t.Errorf("it holds the ledger %q", signed)
		}
	})
}
