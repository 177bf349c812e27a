package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/spec"
)

// The vault is a folder with the secrets that the ledger refers to, as far as
// the unit is entitled to them.

// unlistedLife is how long a secret waits for the ledger that names it.
const unlistedLife = time.Hour

func (u *Unit) vaultPath(ref spec.SecretRef) string {
	_, digest, _ := strings.Cut(string(ref), ":")
	return u.Path("vault", digest+".json")
}

// Deposit stores secrets, each under its own digest.
func (u *Unit) Deposit(secrets spec.Secrets) (err error) {
	for _, value := range secrets {
		err = errors.Join(err, host.Save(u.vaultPath(spec.RefOf(value)), value))
	}
	return err
}

// Held returns a secret, if the unit holds it.
func (u *Unit) Held(ref spec.SecretRef) (string, bool) {
	if !ref.Valid() {
		return "", false
	}
	value, err := host.Load[string](u.vaultPath(ref))
	return value, err == nil && spec.RefOf(value) == ref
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
	if err == nil && spec.RefOf(value) != ref {
		err = errors.New("a master gave another")
	}
	if err != nil {
		return "", phase.Waiting("waiting for a master to supply a secret: %v; if none has it, set its option again", err)
	}
	if p.Planning {
		return value, u.Deposit(spec.Secrets{ref: value})
	}
	return value, p.Change(fmt.Sprintf("store %.26s", ref), func() error { return u.Deposit(spec.Secrets{ref: value}) })
}

// ForgetSecrets deletes those that the ledger does not name.
func (u *Unit) ForgetSecrets(p *phase.Pass) error {
	// The spec that a trial may go back to is not at hand.
	if p.Trial {
		return nil
	}
	named := append(p.View.SecretRefs(), p.Spec.Refs()...)
	// The pattern is well formed, which is all that Glob can object to.
	stored, _ := filepath.Glob(u.Path("vault", "*.json"))
	return p.Remove(slices.DeleteFunc(stored, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || time.Since(info.ModTime()) < unlistedLife ||
			slices.ContainsFunc(named, func(ref spec.SecretRef) bool { return u.vaultPath(ref) == path })
	})...)
}
