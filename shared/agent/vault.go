package agent

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// The vault is a folder with the secrets that the ledger refers to, as far as
// the unit is entitled to them.

// unlistedLife is how long a secret waits for the ledger that names it.
const unlistedLife = time.Hour

func (u *Unit) vaultPath(ref spec.SecretRef) string { return u.Path("vault", ref.Digest()+".json") }

func (u *Unit) vaultFiles() []string {
	// The pattern is well formed, which is all that Glob can object to.
	paths, _ := filepath.Glob(u.Path("vault", "*.json"))
	return paths
}

// keyedName is the keyed reference to a file of the vault that is named by a plain one.
func keyedName(path string, key spec.SecretKey) spec.SecretRef {
	return key.Keyed(spec.PlainRef(strings.TrimSuffix(filepath.Base(path), ".json")))
}

// SecretKey is the key of the ledger's references. It is nil unless the unit is a
// master that holds the model's private key.
func (u *Unit) SecretKey() spec.SecretKey {
	s, err := host.Load[api.Secrets](u.Path(SecretsFile))
	if err != nil || len(s.ModelSeed) != ed25519.SeedSize || u.Store != nil && ledger.KeyOf(ed25519.NewKeyFromSeed(s.ModelSeed)) != u.Store.Model() {
		return nil
	}
	return spec.NewSecretKey(s.ModelSeed)
}

// Deposit stores secrets. A master works out the name of each from its value.
func (u *Unit) Deposit(secrets spec.Secrets) (err error) {
	key := u.SecretKey()
	for ref, value := range secrets {
		if key != nil || ref.Plain() || !ref.Valid() {
			ref = key.Keyed(spec.RefOf(value))
		}
		err = errors.Join(err, host.Save(u.vaultPath(ref), value))
	}
	return err
}

// Held returns a secret, if the unit holds it. A master finds it by either form of
// its reference, under whichever it was stored.
func (u *Unit) Held(ref spec.SecretRef) (string, bool) {
	if !ref.Valid() {
		return "", false
	}
	key := u.SecretKey()
	read := func(path string) (string, bool) {
		value, err := host.Load[string](path)
		return value, err == nil && key.Fits(ref, value)
	}
	keyed := key.Keyed(ref)
	if value, ok := read(u.vaultPath(keyed)); ok {
		return value, true
	}
	for _, path := range u.vaultFiles() {
		if keyedName(path, key) == keyed {
			return read(path)
		}
	}
	return "", false
}

// Secret returns a secret, which it gets from a master if need be.
func (u *Unit) Secret(ctx context.Context, p *phase.Pass, ref spec.SecretRef) (string, error) {
	if value, ok := u.Held(ref); ok {
		return value, nil
	}
	if value, ok := p.Secrets[ref]; ok {
		return value, nil
	}
	value, err := api.AskMasters(p.View, func(master api.Peer) (string, error) { return u.Client.Vault(ctx, master, ref) }, u.Name)
	if err == nil && !u.SecretKey().Fits(ref, value) {
		err = errors.New("a master gave another")
	}
	if err != nil {
		return "", phase.Waiting("waiting for a master to supply a secret: %v; if none has it, set its option again", err)
	}
	if p.Planning {
		return value, u.Deposit(spec.Secrets{ref: value})
	}
	return value, p.Change("store a secret", func() error { return u.Deposit(spec.Secrets{ref: value}) })
}

// ForgetSecrets deletes those that the ledger does not name.
func (u *Unit) ForgetSecrets(p *phase.Pass) error {
	// The spec that a trial may go back to is not at hand.
	if p.Trial {
		return nil
	}
	key, named := u.SecretKey(), map[string]bool{}
	for _, ref := range append(p.View.SecretRefs(), p.Spec.Refs()...) {
		named[u.vaultPath(key.Keyed(ref))] = true
	}
	for _, path := range u.vaultFiles() {
		info, err := os.Stat(path)
		if err != nil || time.Since(info.ModTime()) < unlistedLife || named[path] || named[u.vaultPath(keyedName(path, key))] {
			continue
		}
		// The record tells of each change, and the file's name may be the plain digest of its value.
		if err := p.Change("delete a secret that is no longer needed", func() error { return os.Remove(path) }); err != nil {
			return fmt.Errorf("cannot delete a secret in %s: %w", filepath.Dir(path), errors.Unwrap(err))
		}
	}
	return nil
}
