package backup

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"coven/shared/format"
	"coven/shared/host"
)

const (
	ageMagic = "age-encryption.org/"
	// headerStart is enough of a file to tell how it is encrypted.
	headerStart = 64
)

// File is a backup that was read and verified in full.
type File struct {
	Contents
	// Path is the file's path or URL.
	Path   string
	SHA256 string
	Key    FileKey
}

// Sealed is a backup in a local file, encrypted to keys that its writer does not hold.
type Sealed struct {
	Path   string
	SHA256 string
	Bytes  int64
	Taken  time.Time
}

// IsEncrypted tells a backup from a snapshot by its first bytes.
func IsEncrypted(path string) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, int64(len(ageMagic))))
	return string(start) == ageMagic, err
}

// Read checks a whole backup, and copies its snapshot of etcd to snapshot. After
// an error that copy is not to be used.
func Read(path string, key Key, snapshot io.Writer) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, fmt.Errorf("cannot use backup %s: %w", path, errors.Unwrap(err))
	}
	defer f.Close()
	return ReadStream(path, f, key, snapshot)
}

// ReadStream is Read for a backup that comes from a pipe or a store.
func ReadStream(name string, r io.Reader, key Key, snapshot io.Writer) (File, error) {
	b, err := read(r, key, snapshot)
	if err != nil {
		return File{}, fmt.Errorf("cannot use backup %s: %w", name, err)
	}
	b.Path = name
	return b, nil
}

func read(r io.Reader, key Key, snapshot io.Writer) (b File, err error) {
	hash := sha256.New()
	in := bufio.NewReader(io.TeeReader(r, hash))
	start, err := in.Peek(headerStart)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return b, err
	case len(start) == 0:
		return b, errors.New("it is empty; the copy is damaged, or the command that was to write it failed")
	case !strings.HasPrefix(string(start), ageMagic):
		return b, errors.New("it is no backup of Coven's, or its start is damaged")
	}
	keys, err := key.identities(string(start))
	if err != nil {
		return b, err
	}
	for i := range keys {
		keys[i] = fileKeyKeeper{keys[i], &b.Key}
	}
	plain, err := age.Decrypt(in, keys...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return b, errors.New(key.mismatch() + ", or the file's header is damaged")
	}
	if err == nil {
		b.Contents, err = unpack(plain, snapshot)
	}
	if _, disk := errors.AsType[*fs.PathError](err); err != nil && !errors.Is(err, format.ErrNewer) && !disk {
		err = fmt.Errorf("it is damaged or cut short (%w); use another copy", err)
	}
	b.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return b, err
}

// CheckFree refuses a path that Write would not replace.
func CheckFree(path string) error {
	if host.Exists(path) {
		return fmt.Errorf("%s: %w; name a new file", path, fs.ErrExist)
	}
	return nil
}

// Write encrypts what pack writes, which is the output of Pack. The file gets
// its name only once it is on disk and has been read back.
func Write(path string, passphrase Passphrase, overwrite bool, pack func(io.Writer) error) (b File, err error) {
	err = Place(path, overwrite, func(f *os.File) error {
		if err := errors.Join(encrypt(f, passphrase, pack), f.Sync()); err != nil {
			return err
		}
		if _, err := f.Seek(0, io.SeekStart); err != nil {
			return err
		}
		if b, err = read(f, passphrase, io.Discard); err != nil {
			return fmt.Errorf("cannot verify it, so it is not kept: %w", err)
		}
		return nil
	})
	if err != nil {
		return File{}, fmt.Errorf("cannot write backup %s: %w", path, err)
	}
	b.Path = path
	return b, nil
}

// Stream checks the output of Pack while it encrypts it to w. After an error, what
// w has got lacks age's last chunk, so nothing can take it for a whole backup.
func Stream(w io.Writer, passphrase Passphrase, packed io.Reader) (b File, err error) {
	hash := sha256.New()
	err = encrypt(io.MultiWriter(w, hash), passphrase, func(plain io.Writer) (err error) {
		b.Contents, err = unpack(io.TeeReader(packed, plain), io.Discard)
		return err
	})
	if err != nil {
		return File{}, fmt.Errorf("cannot write the backup, so discard what came of it: %w", err)
	}
	b.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return b, nil
}

func encrypt(w io.Writer, passphrase Passphrase, pack func(io.Writer) error) error {
	recipient, err := passphrase.recipient()
	if err != nil {
		return err
	}
	return Encrypt(w, pack, recipient)
}

// Encrypt encrypts what pack writes, so that the key of any one recipient opens it.
func Encrypt(w io.Writer, pack func(io.Writer) error, to ...age.Recipient) error {
	plain, err := age.Encrypt(w, to...)
	if err != nil {
		return err
	}
	if err := pack(plain); err != nil {
		return err
	}
	return plain.Close()
}

// PartialMark follows the name of a file that Place is still writing. A dot comes before the name.
const PartialMark = ".partial-"

// Place has fill write a private file, and gives the file its name once it is on disk. It makes no folder.
func Place(path string, overwrite bool, fill func(*os.File) error) error {
	dir := filepath.Dir(path)
	temp, err := os.CreateTemp(dir, "."+filepath.Base(path)+PartialMark)
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, errors.Unwrap(err))
	}
	// After the rename there is nothing to remove.
	defer func() { _ = os.Remove(temp.Name()) }()
	if err := errors.Join(fill(temp), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := rename(temp.Name(), path, overwrite); err != nil {
		return err
	}
	// Some network file systems cannot sync a folder.
	if err := host.SyncDir(dir); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

func rename(from, to string, overwrite bool) error {
	if overwrite {
		return os.Rename(from, to)
	}
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	// NFS lacks RENAME_NOREPLACE, so fall back on a hard link. The link is not tried first, because FAT has none.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		return os.Link(from, to)
	}
	return err
}
