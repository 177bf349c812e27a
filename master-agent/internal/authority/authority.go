// Package authority signs with a cluster's certificate authorities, and decides
// which names a caller's certificate carries.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"coven/shared/agent/api"
	"coven/shared/pki"
)

// Life is that of the certificates that operators get, as in kubeadm.
const Life = 365 * 24 * time.Hour

// EncryptionKeySize is what the API server's secretbox provider takes.
const EncryptionKeySize = 32

// Shared lists the files that all masters have in common, by their paths under
// kubeadm's certificate folder.
func Shared() []string {
	return []string{"ca.crt", "ca.key", "etcd/ca.crt", "etcd/ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"}
}

// Authority is a master's secrets, ready for use.
type Authority struct {
	api.Secrets
	Kubernetes, Etcd Issuer
}

// Open checks and parses a master's secrets.
func Open(s api.Secrets) (*Authority, error) {
	if len(s.ModelSeed) != ed25519.SeedSize {
		return nil, errors.New("the model's key is missing")
	}
	if len(s.EncryptionKey) != EncryptionKeySize {
		return nil, errors.New("the key that encrypts Secrets is missing")
	}
	for _, name := range Shared() {
		if len(s.PKI[name]) == 0 {
			return nil, fmt.Errorf("%s is missing", name)
		}
	}
	kubernetes, err := openIssuer(s.PKI["ca.crt"], s.PKI["ca.key"])
	if err != nil {
		return nil, err
	}
	etcd, err := openIssuer(s.PKI["etcd/ca.crt"], s.PKI["etcd/ca.key"])
	if err != nil {
		return nil, err
	}
	return &Authority{Secrets: s, Kubernetes: kubernetes, Etcd: etcd}, nil
}

// ModelKey signs ledgers.
func (a *Authority) ModelKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(a.ModelSeed) }

// Issuer is one certificate authority.
type Issuer struct {
	// PEM is its certificate.
	PEM  string
	cert *x509.Certificate
	key  crypto.PrivateKey
}

func openIssuer(cert, key []byte) (Issuer, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return Issuer{}, fmt.Errorf("cannot read a certificate authority: %w", err)
	}
	return Issuer{PEM: string(cert), cert: pair.Leaf, key: pair.PrivateKey}, nil
}

// Sign certifies a public key, given in PKIX DER.
func (i Issuer) Sign(s Subject, publicKey []byte, life time.Duration) (api.Certificate, error) {
	key, err := x509.ParsePKIXPublicKey(publicKey)
	if _, ok := key.(*ecdsa.PublicKey); err != nil || !ok {
		return api.Certificate{}, errors.New("the key is not an ECDSA public key in PKIX DER")
	}
	now := time.Now()
	template := &x509.Certificate{
		NotBefore: now.Add(-pki.Backdate), NotAfter: now.Add(min(life, i.cert.NotAfter.Sub(now))),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	template.Subject.CommonName, template.Subject.Organization = s.User, s.Groups
	if s.Host != "" {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		template.DNSNames = []string{s.Host}
	}
	if s.Address.IsValid() {
		template.IPAddresses = []net.IP{s.Address.AsSlice()}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, i.cert, key, i.key)
	if err != nil {
		return api.Certificate{}, fmt.Errorf("cannot sign a certificate: %w", err)
	}
	return api.Certificate{Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), CA: i.PEM}, nil
}

// Credential makes a key and certifies it.
func (i Issuer) Credential(s Subject, life time.Duration) (pki.Credential, error) {
	private, public, err := pki.NewKey()
	if err != nil {
		return pki.Credential{}, err
	}
	cert, err := i.Sign(s, public, life)
	return pki.Credential{Key: private, Certificate: cert.Certificate, CA: cert.CA}, err
}

// Own is the agent's credential. It lives as long as the authority, since its
// key never leaves a process that holds the authority's key as well.
func (i Issuer) Own() (pki.Credential, error) {
	return i.Credential(Subject{User: "coven:master", Groups: []string{"system:masters"}}, time.Until(i.cert.NotAfter))
}
