package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"
	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"coven/shared/format"
	"coven/shared/host"
	"coven/shared/text"
)

const (
	ageMagic           = "age-encryption.org/"
	maxPassphraseBytes = 4096
	// maxWorkFactor keeps an altered header from asking for gigabytes.
	maxWorkFactor = 19
)

// workFactor is age's own default, at which a guess costs 256 MiB. Tests lower it.
var workFactor = 18

// File is a backup that was read and verified in full.
type File struct {
	Contents
	Path   string
	SHA256 string
}

// ReadPassphrase reads a file that holds a passphrase on one line.
func ReadPassphrase(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the passphrase: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxPassphraseBytes+1))
	if err != nil {
		return "", fmt.Errorf("cannot read the passphrase: %w", err)
	}
	line := strings.TrimRight(text.Decode(string(data)), "\r\n")
	if line == "" || len(data) > maxPassphraseBytes || strings.Contains(line, "\n") {
		return "", fmt.Errorf("%s holds no passphrase; put it there as one line of up to %d bytes", path, maxPassphraseBytes)
	}
	return line, nil
}

// identities returns the age keys that a passphrase may stand for. Released versions of Coven kept a passphrase
// file's byte-order mark and encoding, so their backups need those forms too.
func identities(passphrase string) (all []age.Identity, err error) {
	for _, form := range []encoding.Encoding{encoding.Nop, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		saved, err := form.NewEncoder().String(passphrase)
		if err != nil {
			return nil, err
		}
		identity, err := age.NewScryptIdentity(saved)
		if err != nil {
			return nil, err
		}
		identity.SetMaxWorkFactor(maxWorkFactor)
		all = append(all, identity)
	}
	return all, nil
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
func Read(path, passphrase string, snapshot io.Writer) (File, error) {
	b, err := read(path, passphrase, snapshot)
	if err != nil {
		return File{}, fmt.Errorf("cannot use backup %s: %w", path, err)
	}
	return b, nil
}

func read(path, passphrase string, snapshot io.Writer) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, errors.Unwrap(err)
	}
	defer f.Close()
	hash := sha256.New()
	in := bufio.NewReader(io.TeeReader(f, hash))
	if start, _ := in.Peek(len(ageMagic)); !bytes.Equal(start, []byte(ageMagic)) {
		return File{}, errors.New("it is no backup of Coven's, or its start is damaged")
	}
	keys, err := identities(passphrase)
	if err != nil {
		return File{}, err
	}
	plain, err := age.Decrypt(in, keys...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return File{}, errors.New("the passphrase is wrong, or the file's header is damaged")
	}
	var c Contents
	if err == nil {
		c, err = unpack(plain, snapshot)
	}
	if _, disk := errors.AsType[*fs.PathError](err); err != nil && !errors.Is(err, format.ErrNewer) && !disk {
		err = fmt.Errorf("it is damaged or cut short (%w); use another copy", err)
	}
	return File{Contents: c, Path: path, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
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
func Write(path, passphrase string, overwrite bool, pack func(io.Writer) error) (File, error) {
	dir := filepath.Dir(path)
	temp, err := os.CreateTemp(dir, "."+filepath.Base(path)+".partial-")
	if err != nil {
		return File{}, fmt.Errorf("cannot write in %s: %w", dir, errors.Unwrap(err))
	}
	// After the rename there is nothing to remove.
	defer func() { _ = os.Remove(temp.Name()) }()
	if err := errors.Join(encrypt(temp, passphrase, pack), temp.Sync(), temp.Close()); err != nil {
		return File{}, fmt.Errorf("cannot write backup %s: %w", path, err)
	}
	b, err := read(temp.Name(), passphrase, io.Discard)
	if err != nil {
		return File{}, fmt.Errorf("cannot verify backup %s, so it is not kept: %w", path, err)
	}
	if err = rename(temp.Name(), path, overwrite); err == nil {
		err = host.SyncDir(dir)
	}
	if err != nil {
		return File{}, fmt.Errorf("cannot write backup %s: %w", path, err)
	}
	b.Path = path
	return b, nil
}

func encrypt(w io.Writer, passphrase string, pack func(io.Writer) error) error {
	recipient, err := age.NewScryptRecipient(passphrase)
	if err != nil {
		return err
	}
	recipient.SetWorkFactor(workFactor)
	plain, err := age.Encrypt(w, recipient)
	if err != nil {
		return err
	}
	if err := pack(plain); err != nil {
		return err
	}
	return plain.Close()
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
