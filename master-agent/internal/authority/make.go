package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"time"

	"k8s.io/client-go/util/keyutil"

	"coven/shared/catalog"
	"coven/shared/pki"
)

const (
	// randomKeySize suits secretbox, memberlist and Ed25519 alike.
	randomKeySize = 32
	// maxChain is how many rotations a client that has not read the authority again can still verify servers through.
	maxChain = 8
)

// NewKey makes a key that owes nothing to the one before it, as the vault stores it. life is that of an authority.
func NewKey(kind catalog.KeyKind, life time.Duration) (string, error) {
	switch {
	case catalog.Authorities().Has(kind):
		issuer, err := newIssuer(kind, life)
		return issuer.stored(), err
	case kind == catalog.ServiceAccountKey:
		private, err := keyutil.MakeEllipticPrivateKeyPEM()
		return string(private), err
	}
	return base64.StdEncoding.EncodeToString(pki.RandomBytes(randomKeySize)), nil
}

// Successor makes the next Kubernetes authority, which this one vouches for. Servers send that along, so a client
// that read the authority only as it started goes on trusting them. It makes no old certificate valid.
func (i Issuer) Successor(life time.Duration) (string, error) {
	next, err := newIssuer(catalog.KubernetesCA, life)
	if err != nil {
		return "", err
	}
	crossed := authorityTemplate(next.cert.RawSubject, time.Until(i.cert.NotAfter))
	crossed.SubjectKeyId = next.cert.SubjectKeyId
	der, err := x509.CreateCertificate(rand.Reader, crossed, i.cert, next.key.Public(), i.key)
	if err != nil {
		return "", fmt.Errorf("cannot sign the new authority with the old: %w", err)
	}
	next.chain = append([][]byte{der}, i.chain[:min(len(i.chain), maxChain-1)]...)
	return next.stored(), nil
}

// Renewed returns the authority with a new certificate for the same name and key. All that it has signed stays valid.
func (i Issuer) Renewed(life time.Duration) (string, error) {
	template := authorityTemplate(i.cert.RawSubject, life)
	template.SubjectKeyId = i.cert.SubjectKeyId
	renewed, err := selfSigned(template, i.key)
	renewed.chain = i.chain
	return renewed.stored(), err
}

// Expires is when the authority's certificate ends.
func (i Issuer) Expires() time.Time { return i.cert.NotAfter }

func newIssuer(kind catalog.KeyKind, life time.Duration) (Issuer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Issuer{}, fmt.Errorf("cannot make a key: %w", err)
	}
	template := authorityTemplate(nil, life)
	// OpenSSL takes a certificate whose issuer has its own name for a root, so each authority needs another name.
	template.Subject.CommonName = fmt.Sprintf("%s %s %x", kind, time.Now().UTC().Format(time.DateOnly), pki.RandomBytes(4))
	return selfSigned(template, key)
}

func authorityTemplate(subject []byte, life time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		RawSubject: subject, NotBefore: now.Add(-pki.Backdate), NotAfter: now.Add(life),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
}

func selfSigned(template *x509.Certificate, key crypto.Signer) (Issuer, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Issuer{}, fmt.Errorf("cannot sign an authority: %w", err)
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return Issuer{}, fmt.Errorf("cannot encode an authority's key: %w", err)
	}
	return openIssuer([]byte(encode(der)), keyPEM)
}

// stored is the authority as the vault has it.
func (i Issuer) stored() string { return i.Certificate + i.Chain() + string(i.keyPEM) }

const certificateBlock = "CERTIFICATE"

func encode(certs ...[]byte) (text string) {
	for _, der := range certs {
		text += string(pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der}))
	}
	return text
}
