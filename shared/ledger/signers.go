package ledger

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"slices"
)

// ErrRetiredKey reports a ledger that was signed with a key which the model has replaced.
var ErrRetiredKey = errors.New("it is signed with a key that the model has replaced")

// Signers lists the keys that followed the model's first one. Each is signed by the key before it,
// so a unit that missed any number of rotations can still verify the newest ledger.
type Signers []Signed

var successorKind = Kind{"successor", ed25519.SignatureSize + ed25519.PublicKeySize}

// Successor returns the entry of Signers by which a key hands over to the next.
func Successor(old ed25519.PrivateKey, next Key) (Signed, error) {
	return successorKind.Sign(KeyOf(old), old, next[:])
}

// last verifies the list, and returns the key that it ends with.
func (s Signers) last(first Key) (Key, error) {
	key := first
	for _, link := range s {
		if len(link) != successorKind.MaxBytes || successorKind.Verify(key, key, link) != nil {
			return key, ErrSignature
		}
		key = Key(link[ed25519.SignatureSize:])
	}
	return key, nil
}

// Extends reports whether the list starts with all of another. A holder of a retired key can make a
// list that verifies, but not one that extends the model's own.
func (s Signers) Extends(other Signers) bool {
	return len(s) >= len(other) && slices.EqualFunc(s[:len(other)], other, func(a, b Signed) bool { return bytes.Equal(a, b) })
}

// signerOf returns the key that must have signed a ledger of the model.
func signerOf(model Key, s Signed) (Key, error) {
	body, err := ledgerKind.Body(s)
	if err != nil {
		return model, err
	}
	var claimed struct {
		Keys struct {
			Signers Signers `json:"signers"`
		} `json:"keys"`
	}
	// A body that cannot be decoded is left to the first key's signature, and then to the full decoding.
	_ = json.Unmarshal(body, &claimed)
	return claimed.Keys.Signers.last(model)
}
