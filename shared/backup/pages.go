package backup

import (
	"encoding/binary"
	"errors"
	"io"

	bolt "go.etcd.io/bbolt"
)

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
