package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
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
