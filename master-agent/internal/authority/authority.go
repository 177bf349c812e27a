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
	"errors"
	"fmt"
	"net"
	"time"

	"coven/shared/agent/api"
	"coven/shared/ledger"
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

// Authority is the cluster's keys at one step of their rotation, ready for use.
type Authority struct {
	Kubernetes, Etcd, FrontProxy Issuer
	// Signing has the keys that sign, as kubeadm takes them. Trust has the files of all that is accepted,
	// which replace those that kubeadm writes. Both are by their paths under kubeadm's certificate folder.
	Signing, Trust map[string][]byte
	// Encryption has the keys of Secrets. The first encrypts.
	Encryption []EncryptionKey
}

// Open checks and parses the keys that a cluster was founded with.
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
	return Keyring{Founding: s}.At(ledger.KeyState{})
}

// Issuer is one certificate authority.
type Issuer struct {
	// Certificate is its own. PEM has that, and during a rotation the other one that is trusted, the older first.
	Certificate, PEM string

	cert   *x509.Certificate
	key    crypto.Signer
	keyPEM []byte
	// chain has the certificates by which earlier authorities vouch for this one, the newest first.
	chain [][]byte
}

// openIssuer reads an authority's certificate, which its chain may follow.
func openIssuer(certs, key []byte) (Issuer, error) {
	pair, err := tls.X509KeyPair(certs, key)
	if err != nil {
		return Issuer{}, fmt.Errorf("cannot read a certificate authority: %w", err)
	}
	own := encode(pair.Certificate[0])
	return Issuer{Certificate: own, PEM: own, cert: pair.Leaf, key: pair.PrivateKey.(crypto.Signer), keyPEM: key, chain: pair.Certificate[1:]}, nil
}

// Chain is what a server sends after its own certificate, in PEM.
func (i Issuer) Chain() string { return encode(i.chain...) }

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
	signed := api.Certificate{Certificate: encode(der), CA: i.PEM}
	if s.Host != "" {
		signed.Certificate += i.Chain()
	}
	return signed, nil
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
