package agent

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// pruneGracePeriod is how long a new secret is kept although no ledger names it yet.
const pruneGracePeriod = time.Hour

// Vault is a folder of the secrets that the ledger refers to, as far as the unit is entitled to them.
type Vault struct {
	self *Identity
	// secretsFile holds the model's private key on a master.
	dir, secretsFile string

	mu sync.Mutex
	// verified spares each pass the reading of large values.
	verified map[spec.SecretRef]verifiedFile
}

// verifiedFile is a file that held the value of its reference when it was last read.
type verifiedFile struct {
	path string
	info fs.FileInfo
	// bytes is the size of the value.
	bytes int
}

func (f verifiedFile) unchanged() bool {
	now, err := os.Stat(f.path)
	return err == nil && os.SameFile(now, f.info) && now.Size() == f.info.Size() && now.ModTime().Equal(f.info.ModTime())
}

func (v *Vault) path(ref spec.SecretRef) string { return filepath.Join(v.dir, ref.Digest()+".json") }

func (v *Vault) files() []string { return host.Glob(filepath.Join(v.dir, "*.json")) }

// keyedName returns the keyed reference of a file that is named by the plain digest of its value.
func keyedName(path string, key spec.SecretKey) spec.SecretRef {
	return key.Keyed(spec.PlainRef(strings.TrimSuffix(filepath.Base(path), ".json")))
}

// SecretKey returns the key with which the ledger's references to secrets are made. It is nil unless the unit is a
// master that holds the model's private key.
func (v *Vault) SecretKey() spec.SecretKey {
	s, err := host.Load[api.Secrets](v.secretsFile)
	if err != nil || len(s.ModelSeed) != ed25519.SeedSize {
		return nil
	}
	// The model's public key is zero while the unit is being installed.
	if model := v.self.modelKey; model != (ledger.Key{}) && model != ledger.KeyOf(ed25519.NewKeyFromSeed(s.ModelSeed)) {
		return nil
	}
	return spec.NewSecretKey(s.ModelSeed)
}

// Put stores secrets. A master works out the name of each from its value.
func (v *Vault) Put(secrets spec.Secrets) (err error) {
	key := v.SecretKey()
	for ref, value := range secrets {
		if key != nil || ref.Plain() || !ref.Valid() {
			ref = key.Keyed(spec.RefOf(value))
		}
		err = errors.Join(err, host.Save(v.path(ref), value))
	}
	return err
}

// Get returns a stored secret. A master finds it by its plain or its keyed reference,
// whichever of the two it was stored under.
func (v *Vault) Get(ref spec.SecretRef) (string, bool) {
	if !ref.Valid() {
		return "", false
	}
	key := v.SecretKey()
	read := func(path string) (string, bool) {
		info, statErr := os.Stat(path)
		value, err := host.Load[string](path)
		if statErr != nil || err != nil || !key.Fits(ref, value) {
			return value, false
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.verified == nil {
			v.verified = map[spec.SecretRef]verifiedFile{}
		}
		v.verified[ref] = verifiedFile{path, info, len(value)}
		return value, true
	}
	keyed := key.Keyed(ref)
	if value, ok := read(v.path(keyed)); ok {
		return value, true
	}
	for _, path := range v.files() {
		if keyedName(path, key) == keyed {
			return read(path)
		}
	}
	return "", false
}

// Size returns the length of a stored secret, or 0 if the vault lacks it. It reads a file only if that has changed.
func (v *Vault) Size(ref spec.SecretRef) int {
	v.mu.Lock()
	f, known := v.verified[ref]
	v.mu.Unlock()
	if known && f.unchanged() {
		return f.bytes
	}
	if value, held := v.Get(ref); held {
		return len(value)
	}
	return 0
}

// Download copies a secret from a master, however long that takes. It is for a Job, since the value may be large.
func (v *Vault) Download(ctx context.Context, view relation.View, ref spec.SecretRef) error {
	value, err := v.ask(ctx, view, ref, v.self.Client.LargeSecret)
	if err != nil {
		return err
	}
	return v.Put(spec.Secrets{ref: value})
}

func (v *Vault) ask(ctx context.Context, view relation.View, ref spec.SecretRef, call func(context.Context, api.Peer, spec.SecretRef) (string, error)) (string, error) {
	value, err := api.AskMasters(view, func(master api.Peer) (string, error) { return call(ctx, master, ref) }, v.self.Name)
	if err == nil && !v.SecretKey().Fits(ref, value) {
		err = errors.New("a master gave another")
	}
	if err != nil {
		return "", phase.Waiting("waiting for a master to supply a secret: %v; if none has it, set its option again", err)
	}
	return value, nil
}

// Fetch returns a secret. If the vault lacks it, Fetch asks the masters and stores it.
func (v *Vault) Fetch(ctx context.Context, p *phase.Pass, ref spec.SecretRef) (string, error) {
	if value, ok := v.Get(ref); ok {
		return value, nil
	}
	if value, ok := p.Secrets[ref]; ok {
		return value, nil
	}
	value, err := v.ask(ctx, p.View, ref, v.self.Client.Vault)
	if err != nil {
		return "", err
	}
	if p.Planning {
		return value, v.Put(spec.Secrets{ref: value})
	}
	return value, p.Change("store a secret", func() error { return v.Put(spec.Secrets{ref: value}) })
}

// FetchAll is Fetch for several references. It skips empty ones, which stand for options that are not set.
func (v *Vault) FetchAll(ctx context.Context, p *phase.Pass, refs ...spec.SecretRef) (spec.Secrets, error) {
	secrets := spec.Secrets{}
	for _, ref := range refs {
		if ref == "" {
			continue
		}
		value, err := v.Fetch(ctx, p, ref)
		if err != nil {
			return nil, err
		}
		secrets[ref] = value
	}
	return secrets, nil
}

// Prune deletes the secrets that the ledger does not name.
func (v *Vault) Prune(p *phase.Pass) error {
	// A failed trial returns to an older spec, whose secrets this pass does not know.
	if p.Trial {
		return nil
	}
	key, named := v.SecretKey(), map[string]bool{}
	for _, ref := range append(p.View.SecretRefs(), p.Spec.Refs()...) {
		named[v.path(key.Keyed(ref))] = true
	}
	for _, path := range v.files() {
		info, err := os.Stat(path)
		if err != nil || time.Since(info.ModTime()) < pruneGracePeriod || named[path] || named[v.path(keyedName(path, key))] {
			continue
		}
		// The message is gossiped, so it omits the file's name, which may be the plain digest of the secret.
		if err := p.Change("delete a secret that is no longer needed", func() error { return os.Remove(path) }); err != nil {
			return fmt.Errorf("cannot delete a secret in %s: %w", filepath.Dir(path), errors.Unwrap(err))
		}
	}
	return nil
}
