package authority

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"time"

	"k8s.io/client-go/util/keyutil"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/spec"
)

// ErrLacking says that the vault does not hold a key yet.
var ErrLacking = errors.New("this master does not hold one of the cluster's keys yet")

// SignerFile has the one certificate of ca.key, while ca.crt has two. The controller manager signs only with such a file.
const SignerFile = "ca.signer.crt"

// fileOf has each authority's path under kubeadm's certificate folder, without .crt or .key.
var fileOf = map[catalog.KeyKind]string{catalog.KubernetesCA: "ca", catalog.EtcdCA: "etcd/ca", catalog.FrontProxyCA: "front-proxy-ca"}

// Keyring is all the keys that a master holds: those of the founding, and the later ones in its vault.
// There an authority or the service-account key is PEM, and any other key is base64.
type Keyring struct {
	Founding api.Secrets
	Vault    func(spec.SecretRef) (string, bool)
}

func (r Keyring) later(ref spec.SecretRef) (string, error) {
	value, held := r.Vault(ref)
	if !held {
		return "", ErrLacking
	}
	return value, nil
}

// Holds reports whether the vault has a key.
func (r Keyring) Holds(ref spec.SecretRef) bool { _, held := r.Vault(ref); return held }

// Due lists the authorities of a state that are to be renewed.
func (r Keyring) Due(state ledger.KeyState, now time.Time) (due catalog.KeyKinds) {
	for _, kind := range catalog.Authorities() {
		if issuer, err := r.Issuer(kind, state.Keys[kind].Use); err == nil && pki.RenewalDue(issuer.cert, now) {
			due = append(due, kind)
		}
	}
	return due
}

// Issuer returns one authority, which trusts only itself.
func (r Keyring) Issuer(kind catalog.KeyKind, ref spec.SecretRef) (Issuer, error) {
	if ref == ledger.FoundingKey {
		return openIssuer(r.Founding.PKI[fileOf[kind]+".crt"], r.Founding.PKI[fileOf[kind]+".key"])
	}
	value, err := r.later(ref)
	if err != nil {
		return Issuer{}, err
	}
	var certs, key []byte
	for block, rest := pem.Decode([]byte(value)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == certificateBlock {
			certs = append(certs, pem.EncodeToMemory(block)...)
		} else {
			key = pem.EncodeToMemory(block)
		}
	}
	return openIssuer(certs, key)
}

// trusting returns the authority that signs in a state, with all that the state trusts.
func (r Keyring) trusting(kind catalog.KeyKind, state ledger.KeyState) (Issuer, error) {
	use := state.Keys[kind]
	issuer, err := r.Issuer(kind, use.Use)
	issuer.PEM = ""
	for _, ref := range use.Trusted() {
		trusted, failed := r.Issuer(kind, ref)
		if issuer.PEM += trusted.Certificate; err == nil {
			err = failed
		}
	}
	return issuer, err
}

// tokenKey returns a service-account key, and its public half.
func (r Keyring) tokenKey(ref spec.SecretRef) (private, public []byte, err error) {
	if ref == ledger.FoundingKey {
		return r.Founding.PKI["sa.key"], r.Founding.PKI["sa.pub"], nil
	}
	value, err := r.later(ref)
	if err != nil {
		return nil, nil, err
	}
	keys, err := keyutil.ParsePublicKeysPEM([]byte(value))
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read a service-account key: %w", err)
	}
	der, err := x509.MarshalPKIXPublicKey(keys[0])
	return []byte(value), pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der}), err
}

// TokenKeyID returns the name of a service-account key in the tokens that it signs.
func (r Keyring) TokenKeyID(ref spec.SecretRef) (string, error) {
	_, public, err := r.tokenKey(ref)
	if err != nil {
		return "", err
	}
	keys, err := keyutil.ParsePublicKeysPEM(public)
	if err != nil {
		return "", fmt.Errorf("cannot read a service-account key: %w", err)
	}
	return pki.KeyID(keys[0])
}

// randomKey returns a key that is only random bytes.
func (r Keyring) randomKey(ref spec.SecretRef, founding []byte) ([]byte, error) {
	if ref == ledger.FoundingKey {
		return founding, nil
	}
	value, err := r.later(ref)
	if err != nil {
		return nil, err
	}
	key, err := base64.StdEncoding.DecodeString(value)
	if err != nil || len(key) != randomKeySize {
		return nil, fmt.Errorf("key %.26s is damaged", ref)
	}
	return key, nil
}

// EncryptionKey returns a key of Secrets.
func (r Keyring) EncryptionKey(ref spec.SecretRef) (EncryptionKey, error) {
	secret, err := r.randomKey(ref, r.Founding.EncryptionKey)
	return EncryptionKey{Name: EncryptionKeyName(ref), Secret: secret}, err
}

func (r Keyring) modelKey(ref spec.SecretRef) (ed25519.PrivateKey, error) {
	seed, err := r.randomKey(ref, r.Founding.ModelSeed)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

// FirstKey names the model for good. It signs ledgers only until the first rotation.
func (r Keyring) FirstKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(r.Founding.ModelSeed) }

// SignLedger signs a ledger with the key that it names.
func (r Keyring) SignLedger(l ledger.Ledger) (ledger.Signed, error) {
	key, err := r.modelKey(l.Keys.Now.Keys[catalog.ModelKey].Use)
	if err != nil {
		return nil, err
	}
	return l.Sign(key)
}

// Bundle implements ledger.Keyholder.
func (r Keyring) Bundle(state ledger.KeyState) (string, error) {
	issuer, err := r.trusting(catalog.KubernetesCA, state)
	return issuer.PEM, err
}

// Expires implements ledger.Keyholder.
func (r Keyring) Expires(ref spec.SecretRef) (time.Time, error) {
	issuer, err := r.Issuer(catalog.KubernetesCA, ref)
	if err != nil {
		return time.Time{}, err
	}
	return issuer.Expires(), nil
}

// HandOver implements ledger.Keyholder.
func (r Keyring) HandOver(from, to spec.SecretRef) (ledger.Signed, error) {
	old, oldErr := r.modelKey(from)
	next, nextErr := r.modelKey(to)
	if err := errors.Join(oldErr, nextErr); err != nil {
		return nil, err
	}
	return ledger.Successor(old, ledger.KeyOf(next))
}

// At returns the keys of a state, ready for use.
func (r Keyring) At(state ledger.KeyState) (a *Authority, err error) {
	a = &Authority{Signing: maps.Clone(r.Founding.PKI), Trust: map[string][]byte{}}
	for kind, issuer := range map[catalog.KeyKind]*Issuer{catalog.KubernetesCA: &a.Kubernetes, catalog.EtcdCA: &a.Etcd, catalog.FrontProxyCA: &a.FrontProxy} {
		if *issuer, err = r.trusting(kind, state); err != nil {
			return nil, err
		}
		name := fileOf[kind]
		a.Signing[name+".crt"], a.Signing[name+".key"], a.Trust[name+".crt"] = []byte(issuer.Certificate), issuer.keyPEM, []byte(issuer.PEM)
	}
	if a.Kubernetes.PEM != a.Kubernetes.Certificate {
		a.Trust[SignerFile] = []byte(a.Kubernetes.Certificate)
	}
	tokens := state.Keys[catalog.ServiceAccountKey]
	for _, ref := range tokens.Trusted() {
		private, public, err := r.tokenKey(ref)
		if err != nil {
			return nil, err
		}
		if a.Trust["sa.pub"] = append(a.Trust["sa.pub"], public...); ref == tokens.Use {
			a.Signing["sa.key"], a.Signing["sa.pub"] = private, public
		}
	}
	secrets := state.Keys[catalog.SecretsKey]
	for _, ref := range secrets.Trusted() {
		key, err := r.EncryptionKey(ref)
		if err != nil {
			return nil, err
		}
		if ref == secrets.Use {
			a.Encryption = append([]EncryptionKey{key}, a.Encryption...)
		} else {
			a.Encryption = append(a.Encryption, key)
		}
	}
	return a, nil
}
