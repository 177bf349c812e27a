package authority

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/crypto/nacl/secretbox"

	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/spec"
)

// EncryptionKey is a key of the API server's secretbox provider.
type EncryptionKey struct {
	Name   string `json:"name"`
	Secret []byte `json:"secret"`
}

// EncryptionKeyName is how etcd's data refers to a key of Secrets.
func EncryptionKeyName(ref spec.SecretRef) string {
	if ref == ledger.FoundingKey {
		return "coven"
	}
	return fmt.Sprintf("coven-%.12s", ref.Digest())
}

// In etcd an encrypted Secret is providerPrefix, the key's name, a colon, a nonce and the box.
const providerPrefix, nonceSize = "k8s:enc:secretbox:v1:", 24

func (k EncryptionKey) prefix() []byte { return []byte(providerPrefix + k.Name + ":") }

// Encrypts reports whether a Secret, as etcd holds it, is under this key.
func (k EncryptionKey) Encrypts(stored []byte) bool { return bytes.HasPrefix(stored, k.prefix()) }

// Take returns a Secret that is under one of the others, as etcd is to hold it under this key.
func (k EncryptionKey) Take(stored []byte, others []EncryptionKey) ([]byte, error) {
	for _, old := range others {
		box, under := bytes.CutPrefix(stored, old.prefix())
		if !under || len(box) < nonceSize {
			continue
		}
		plain, opened := secretbox.Open(nil, box[nonceSize:], (*[nonceSize]byte)(box), (*[EncryptionKeySize]byte)(old.Secret))
		if !opened {
			return nil, errors.New("it is damaged")
		}
		nonce := pki.RandomBytes(nonceSize)
		return secretbox.Seal(append(k.prefix(), nonce...), plain, (*[nonceSize]byte)(nonce), (*[EncryptionKeySize]byte)(k.Secret)), nil
	}
	return nil, errors.New("it is under a key that this master lacks; restore from a backup, which holds its own keys")
}
