package api

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"

	"coven/shared/ledger"
)

// Both ends prove a bare Ed25519 key, which the other looks up in the ledger.
// The certificate is only the wrapper that TLS needs: no authority signs it and
// no date counts, so calls work when Kubernetes' certificates have expired.

func wrap(key ed25519.PrivateKey) (tls.Certificate, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("cannot make a TLS identity: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}

// PeerKey returns the key that the other end of a connection proved.
func PeerKey(state tls.ConnectionState) (ledger.Key, error) {
	if len(state.PeerCertificates) > 0 {
		if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok {
			return ledger.Key(key), nil
		}
	}
	return ledger.Key{}, errors.New("the peer has no Ed25519 key")
}

func tlsConfig(cert tls.Certificate, accept func(ledger.Key) error) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{cert},
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // VerifyConnection checks the key in place of a chain
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			key, err := PeerKey(state)
			if err != nil {
				return err
			}
			return accept(key)
		},
	}
}

// ServerTLS proves key, and ends the handshake with callers that accept refuses.
func ServerTLS(key ed25519.PrivateKey, accept func(ledger.Key) error) (*tls.Config, error) {
	cert, err := wrap(key)
	if err != nil {
		return nil, err
	}
	return tlsConfig(cert, accept), nil
}
