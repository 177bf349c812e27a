package backup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"coven/shared/catalog"
	"coven/shared/text"
)

const (
	maxPassphraseBytes = 4096
	// maxWorkFactor keeps an altered header from asking for gigabytes.
	maxWorkFactor = 19
)

// workFactor is age's own default, at which a guess costs 256 MiB. Tests lower it.
var workFactor = 18

// The errors for a key of the wrong kind. The caller adds how to give the right one.
var (
	ErrNeedsIdentity   = errors.New("it is encrypted to age recipients, and not with a passphrase")
	ErrNeedsPassphrase = errors.New("it is encrypted with a passphrase, and not to age recipients")
)

// Key opens a backup.
type Key interface {
	// identities returns the age keys to try on a file that starts with header.
	identities(header string) ([]age.Identity, error)
	// mismatch says that none of them fitted.
	mismatch() string
}

// firstStanzaIs reports whether an age header begins with a stanza of one of the types.
func firstStanzaIs(header string, types ...string) bool {
	for _, name := range types {
		if strings.HasPrefix(header, ageMagic+"v1\n-> "+name+" ") {
			return true
		}
	}
	return false
}

// Passphrase is the key of a backup that an operator took.
type Passphrase string

// ReadPassphrase reads a file that holds a passphrase on one line.
func ReadPassphrase(path string) (Passphrase, error) {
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
	return Passphrase(line), nil
}

func (p Passphrase) identities(header string) ([]age.Identity, error) {
	return AskPassphrase(func() (Passphrase, error) { return p, nil }).identities(header)
}

func (Passphrase) mismatch() string { return "the passphrase is wrong" }

func (p Passphrase) recipient() (age.Recipient, error) {
	recipient, err := age.NewScryptRecipient(string(p))
	if err != nil {
		return nil, err
	}
	recipient.SetWorkFactor(workFactor)
	return recipient, nil
}

// AskPassphrase is a key that is asked for only if the backup has a passphrase.
type AskPassphrase func() (Passphrase, error)

func (ask AskPassphrase) identities(header string) (all []age.Identity, err error) {
	if firstStanzaIs(header, "X25519", "mlkem768x25519") {
		return nil, ErrNeedsIdentity
	}
	passphrase, err := ask()
	if err != nil {
		return nil, err
	}
	// Released versions of Coven kept a passphrase file's byte-order mark and encoding, so their backups need those forms too.
	for _, form := range []encoding.Encoding{encoding.Nop, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		saved, err := form.NewEncoder().String(string(passphrase))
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

func (AskPassphrase) mismatch() string { return Passphrase("").mismatch() }

// Identities is private age keys, one on each line. They open the scheduled backups.
type Identities string

// ReadIdentities reads a file that age-keygen wrote. Its errors quote nothing of it.
func ReadIdentities(path string) (Identities, error) {
	content, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the identity file: %w", err)
	}
	if strings.HasPrefix(content, ageMagic) || strings.Contains(content, "BEGIN AGE ENCRYPTED FILE") {
		return "", fmt.Errorf("the identity file %s is itself encrypted; give what \"age -d\" makes of it", path)
	}
	keys := Identities(content)
	if _, err := keys.parse(); err != nil {
		return "", fmt.Errorf("%s is no identity file; give the file that age-keygen wrote, with a line that starts with AGE-SECRET-KEY-", path)
	}
	return keys, nil
}

// readText reads a small file, which may be a pipe.
func readText(path string) (string, error) {
	if catalog.HoldsPrivateKey(path) {
		return "", errors.New("a key was given in place of a file's name; name the file that holds it")
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := text.ReadBytes(f)
	return text.Decode(string(data)), err
}

func (i Identities) parse() ([]age.Identity, error) {
	// age takes no space around a key, which copying easily adds.
	lines := strings.FieldsFunc(string(i), func(r rune) bool { return r == '\r' || r == '\n' })
	for n := range lines {
		lines[n] = strings.TrimSpace(lines[n])
	}
	return age.ParseIdentities(strings.NewReader(strings.Join(lines, "\n")))
}

func (i Identities) identities(header string) ([]age.Identity, error) {
	if firstStanzaIs(header, "scrypt") {
		return nil, ErrNeedsPassphrase
	}
	return i.parse()
}

func (Identities) mismatch() string { return "it is encrypted to none of the identity file's keys" }

// FileKey is the random key of one backup, which opens no other. A new master is given
// that, and so never learns a passphrase or a private key.
type FileKey []byte

func (k FileKey) identities(string) ([]age.Identity, error) {
	return []age.Identity{age.NewInjectedFileKeyIdentity(k)}, nil
}

func (FileKey) mismatch() string { return "the key is that of another backup" }

// fileKeyKeeper notes the file key that an identity unwraps.
type fileKeyKeeper struct {
	age.Identity
	kept *FileKey
}

func (k fileKeyKeeper) Unwrap(stanzas []*age.Stanza) (key []byte, err error) {
	key, err = k.Identity.Unwrap(stanzas)
	*k.kept = key
	return key, err
}
