package pki

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"strings"
)

// KeyID is the name by which Kubernetes' tokens refer to the key that signed them.
func KeyID(public crypto.PublicKey) (string, error) {
	der, err := x509.MarshalPKIXPublicKey(public)
	sum := sha256.Sum256(der)
	return base64.RawURLEncoding.EncodeToString(sum[:]), err
}

// SignedWith returns the KeyID that a token names. It verifies nothing, and is empty for text that is no token.
func SignedWith(token string) string {
	encoded, _, _ := strings.Cut(token, ".")
	var header struct {
		KeyID string `json:"kid"`
	}
	if data, err := base64.RawURLEncoding.DecodeString(encoded); err != nil || json.Unmarshal(data, &header) != nil {
		return ""
	}
	return header.KeyID
}
