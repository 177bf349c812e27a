// Package relation holds what units tell each other: the model's ledger, one
// record for each unit, their signatures and their merge. It does no I/O.
package relation

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"coven/shared/format"
)

// Limits on what a unit accepts from others.
const (
	MaxRecordBytes = 16 << 10
	// MaxLedgerBytes stays under the 1.5 MiB that etcd takes in one request.
	MaxLedgerBytes = 1400 << 10
	// MaxEarlyRecords bounds the records kept for grants that have yet to arrive.
	MaxEarlyRecords = 256
)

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

// A kind is part of what is signed, so one kind never passes for another.
type kind struct {
	name  string
	limit int
}

var (
	ledgerKind = kind{"ledger", MaxLedgerBytes}
	recordKind = kind{"record", MaxRecordBytes}
)

func (k kind) message(model Key, body []byte) []byte {
	return slices.Concat([]byte("coven "+k.name+"\x00"), model[:], body)
}

func (k kind) checkSize(n int) error {
	if n > k.limit {
		return fmt.Errorf("a %s of %d bytes is over the limit of %d", k.name, n, k.limit)
	}
	return nil
}

func sign[T Ledger | Record](k kind, model Key, private ed25519.PrivateKey, v T) (Signed, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("cannot encode the %s: %w", k.name, err)
	}
	s := append(ed25519.Sign(private, k.message(model, body)), body...)
	if err := k.checkSize(len(s)); err != nil {
		return nil, err
	}
	return s, nil
}

// split checks the size and parts s into signature and body.
func (k kind) split(s Signed) (signature, body []byte, err error) {
	if len(s) < ed25519.SignatureSize {
		return nil, nil, ErrSignature
	}
	return s[:ed25519.SignatureSize], s[ed25519.SignatureSize:], k.checkSize(len(s))
}

// Sign signs the ledger with the model's key.
func (l Ledger) Sign(model ed25519.PrivateKey) (Signed, error) {
	if err := l.Understood(); err != nil {
		return nil, err
	}
	return sign(ledgerKind, KeyOf(model), model, l.abridged())
}

// OpenLedger returns the ledger in s, if the model's key signed it.
func OpenLedger(model Key, s Signed) (Ledger, error) {
	signature, body, err := ledgerKind.split(s)
	if err != nil {
		return Ledger{}, err
	}
	if !ed25519.Verify(model[:], ledgerKind.message(model, body), signature) {
		return Ledger{}, ErrSignature
	}
	l, err := decodeLedger(body)
	if err != nil {
		return Ledger{}, fmt.Errorf("cannot decode the ledger: %w", err)
	}
	return l, nil
}

// Sign signs the record with its unit's key, for use in one model.
func (r Record) Sign(model Key, unit ed25519.PrivateKey) (Signed, error) {
	r.APIVersion = APIVersion
	return sign(recordKind, model, unit, r)
}

// OpenRecord returns the record in s, if the key that it names signed it.
// Whether that key may speak for the unit is the ledger's to say.
func OpenRecord(model Key, s Signed) (Record, error) {
	signature, body, err := recordKind.split(s)
	if err != nil {
		return Record{}, err
	}
	// Only its own unit signs a record, and that starts from what it knows.
	r, _, err := format.Decode[Record](body)
	if err == nil {
		// Go reads some times that it cannot write, and one would spoil the whole status.
		_, err = r.Status.Since.MarshalJSON()
	}
	if err != nil {
		return Record{}, fmt.Errorf("cannot decode a record: %w", err)
	}
	if !ed25519.Verify(r.Key[:], recordKind.message(model, body), signature) {
		return Record{}, ErrSignature
	}
	return r, nil
}
