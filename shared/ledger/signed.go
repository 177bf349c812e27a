// Package ledger holds what was decided about a model: its spec, its units and their
// grants, the rollout and the storage. A Ledger is a value that only answers questions.
// Each change is a function that returns the next ledger. The package does no I/O.
package ledger

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"coven/shared/format"
)

// MaxBytes keeps a signed ledger under the 1.5 MiB that etcd takes in one request.
const MaxBytes = 1400 << 10

// APIVersion names the format of ledgers and records.
const APIVersion = format.Version

// ErrSignature reports data that its claimed writer did not sign.
var ErrSignature = errors.New("the signature is not the writer's")

// Key is the public half of an Ed25519 key pair.
type Key [ed25519.PublicKeySize]byte

// KeyOf returns the public half of private.
func KeyOf(private ed25519.PrivateKey) Key { return Key(private[ed25519.SeedSize:]) }

func (k Key) String() string { return base64.RawURLEncoding.EncodeToString(k[:]) }

// MarshalText writes the key in base64.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (k *Key) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(raw) != len(k) {
		return fmt.Errorf("%.60q is not a public key", text)
	}
	*k = Key(raw)
	return nil
}

// Signed is a signature followed by the JSON that it covers. It is stored and
// passed on byte for byte, so fields that a newer writer added survive.
type Signed []byte

// Kind is a kind of signed document. Its name is part of what is signed, so one kind never passes for another.
type Kind struct {
	Name     string
	MaxBytes int
}

var ledgerKind = Kind{"ledger", MaxBytes}

func (k Kind) message(model Key, body []byte) []byte {
	return slices.Concat([]byte("coven "+k.Name+"\x00"), model[:], body)
}

func (k Kind) checkSize(n int) error {
	if n > k.MaxBytes {
		return fmt.Errorf("a %s of %d bytes is over the limit of %d", k.Name, n, k.MaxBytes)
	}
	return nil
}

// Sign signs a document's JSON, for use in one model.
func (k Kind) Sign(model Key, writer ed25519.PrivateKey, body []byte) (Signed, error) {
	s := append(ed25519.Sign(writer, k.message(model, body)), body...)
	if err := k.checkSize(len(s)); err != nil {
		return nil, err
	}
	return s, nil
}

// Body checks the size of a document and returns its JSON. It does not check the signature.
func (k Kind) Body(s Signed) ([]byte, error) {
	if len(s) < ed25519.SignatureSize {
		return nil, ErrSignature
	}
	return s[ed25519.SignatureSize:], k.checkSize(len(s))
}

// Verify checks that the writer signed a document for this model.
func (k Kind) Verify(model, writer Key, s Signed) error {
	body, err := k.Body(s)
	if err == nil && !ed25519.Verify(writer[:], k.message(model, body), s[:ed25519.SignatureSize]) {
		return ErrSignature
	}
	return err
}

// Sign signs the ledger with the model's present key.
func (l Ledger) Sign(model ed25519.PrivateKey) (Signed, error) {
	if err := l.Understood(); err != nil {
		return nil, err
	}
	body, err := json.Marshal(compacted(l))
	if err != nil {
		return nil, fmt.Errorf("cannot encode the ledger: %w", err)
	}
	return ledgerKind.Sign(KeyOf(model), model, body)
}

// Open returns the ledger in s, if the model's first key signed it, or the successor that it names.
// Only a reader that holds another ledger can tell whether that key was retired since.
func Open(model Key, s Signed) (Ledger, error) {
	signer, err := signerOf(model, s)
	if err == nil {
		err = ledgerKind.Verify(signer, signer, s)
	}
	if err != nil {
		return Ledger{}, err
	}
	l, err := decodeLedger(s[ed25519.SignatureSize:])
	if err != nil {
		return Ledger{}, fmt.Errorf("cannot decode the ledger: %w", err)
	}
	return l, nil
}
