package spec

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"coven/shared/catalog"
)

// SecretRef stands for a secret. It has two forms. A plain one is the digest of the
// value, so whoever reads it can test a guess: it is for proposals, which only masters
// read. A keyed one is for the ledger, which every unit reads.
type SecretRef string

const (
	plainPrefix = "secret-sha256:"
	keyedPrefix = "secret-hmac:"
)

var secretRef = regexp.MustCompile(`^(` + plainPrefix + `|` + keyedPrefix + `)[0-9a-f]{64}$`)

// RefOf returns the plain reference to a value.
func RefOf(value string) SecretRef {
	return PlainRef(fmt.Sprintf("%x", sha256.Sum256([]byte(value))))
}

// PlainRef returns the plain reference that has this digest.
func PlainRef(digest string) SecretRef { return SecretRef(plainPrefix + digest) }

// Valid reports whether r has the form of a reference.
func (r SecretRef) Valid() bool { return secretRef.MatchString(string(r)) }

// Plain reports whether r is a reference that is not keyed.
func (r SecretRef) Plain() bool { return r.Valid() && strings.HasPrefix(string(r), plainPrefix) }

// Digest is the reference without its prefix.
func (r SecretRef) Digest() string {
	_, digest, _ := strings.Cut(string(r), ":")
	return digest
}

// SecretKey turns plain references into keyed ones. Masters and operators hold it.
type SecretKey []byte

// NewSecretKey derives a model's key for references from its private key's seed.
func NewSecretKey(modelSeed []byte) SecretKey { return mac(modelSeed, "coven secret references") }

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// Keyed returns the keyed form of a plain reference. It needs no value, so stored
// references can be converted. Anything else stays as it is, as does all with a nil key.
func (k SecretKey) Keyed(r SecretRef) SecretRef {
	if k == nil || !r.Plain() {
		return r
	}
	return SecretRef(fmt.Sprintf("%s%x", keyedPrefix, mac(k, string(r))))
}

// Fits reports whether value may be the one that r refers to. A keyed reference
// cannot be tested without the key, so with a nil key any value fits it.
func (k SecretKey) Fits(r SecretRef, value string) bool {
	return k == nil && !r.Plain() || k.Keyed(RefOf(value)) == k.Keyed(r)
}

// Secrets holds values by their references. Only the direct call carries it.
type Secrets map[SecretRef]string

// Add keeps a value, and returns its reference.
func (s Secrets) Add(value string) SecretRef {
	s[RefOf(value)] = value
	return RefOf(value)
}

// Seal returns a copy of a with its secret values moved to secrets. Call Check
// first, because it cannot validate a value that is sealed.
func (a Application) Seal(secrets Secrets) Application {
	a.Options = maps.Clone(a.Options)
	for _, o := range a.Declared() {
		if value := a.Options[o.Name]; o.Secret && value != "" && !SecretRef(value).Valid() {
			a.Options[o.Name] = string(secrets.Add(value))
		}
	}
	return a
}

// Seal is Application.Seal for a whole spec.
func (s Spec) Seal() (Spec, Secrets) {
	secrets := Secrets{}
	return s.mapApplications(func(a Application) Application { return a.Seal(secrets) }), secrets
}

// MapRefs returns a copy of a with each secret's reference replaced by what f makes of it.
func (a Application) MapRefs(f func(SecretRef) SecretRef) Application {
	a.Options = maps.Clone(a.Options)
	for _, o := range a.Declared() {
		if value := a.Options[o.Name]; o.Secret && value != "" {
			a.Options[o.Name] = string(f(SecretRef(value)))
		}
	}
	return a
}

// MapRefs is Application.MapRefs for a whole spec.
func (s Spec) MapRefs(f func(SecretRef) SecretRef) Spec {
	return s.mapApplications(func(a Application) Application { return a.MapRefs(f) })
}

// Refs lists the values of the secret options that are set. In a sealed spec
// each is valid.
func (s Spec) Refs() (refs []SecretRef) {
	for _, app := range s.Applications {
		for _, o := range app.Declared() {
			if o.Secret && app.Options[o.Name] != "" {
				refs = append(refs, SecretRef(app.Options[o.Name]))
			}
		}
	}
	slices.Sort(refs)
	return refs
}

// CheckSealed refuses a spec that still holds a secret's value.
func (s Spec) CheckSealed() error {
	if slices.ContainsFunc(s.Refs(), func(r SecretRef) bool { return !r.Valid() }) {
		return errors.New("the spec holds the value of a secret option, and every unit would read it")
	}
	return nil
}

// NodeRefs lists the secret options that an application's units need as nodes.
// The control plane's are not among them.
func (s Spec) NodeRefs(app string) (refs []SecretRef) {
	if !s.Applications[app].Role.IsNode() {
		return nil
	}
	master := s.Master()
	for _, o := range catalog.ForRole(catalog.Master).Options {
		if ref := master.secret(o.Name); o.ForNodes && ref != "" {
			refs = append(refs, ref)
		}
	}
	return refs
}
