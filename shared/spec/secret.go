package spec

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"coven/shared/catalog"
)

// SecretRef stands for a secret in a spec or a ledger, which every unit reads.
// It is a digest, so it hides only a value that cannot be guessed.
type SecretRef string

var secretRef = regexp.MustCompile(`^secret-sha256:[0-9a-f]{64}$`)

// RefOf returns the reference to a value.
func RefOf(value string) SecretRef {
	return SecretRef(fmt.Sprintf("secret-sha256:%x", sha256.Sum256([]byte(value))))
}

// Valid reports whether r has the form of a reference.
func (r SecretRef) Valid() bool { return secretRef.MatchString(string(r)) }

// Secrets holds values by their references. Only the direct call carries it.
type Secrets map[SecretRef]string

// Add keeps a value, and returns its reference.
func (s Secrets) Add(value string) SecretRef {
	s[RefOf(value)] = value
	return RefOf(value)
}

// Seal returns a copy of a with its secret values moved to secrets. Check the
// values first: afterwards they are out of sight.
func (a Application) Seal(secrets Secrets) Application {
	a.Options = maps.Clone(a.Options)
	for _, o := range catalog.ForRole(a.Role).Options {
		if value := a.Options[o.Name]; o.Secret && value != "" && !SecretRef(value).Valid() {
			a.Options[o.Name] = string(secrets.Add(value))
		}
	}
	return a
}

// Seal is Application.Seal for a whole spec.
func (s Spec) Seal() (Spec, Secrets) {
	secrets := Secrets{}
	s.Applications = maps.Clone(s.Applications)
	for name, app := range s.Applications {
		s.Applications[name] = app.Seal(secrets)
	}
	return s, secrets
}

// Refs lists the values of the secret options that are set. In a sealed spec
// each is valid.
func (s Spec) Refs() (refs []SecretRef) {
	for _, app := range s.Applications {
		for _, o := range catalog.ForRole(app.Role).Options {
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
	option := s.options(s.MasterApp())
	for _, o := range catalog.ForRole(catalog.Master).Options {
		if o.ForNodes && option(o.Name) != "" {
			refs = append(refs, SecretRef(option(o.Name)))
		}
	}
	return refs
}
