package secrets

import (
	"fmt"
	"sync"
	"time"

	"coven/master-agent/internal/authority"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// authorities opens the keys of each state once.
type authorities struct {
	ring authority.Keyring

	mu     sync.Mutex
	opened map[string]*authority.Authority
	// latest is the newest of the ledger's states that could be opened.
	latest *authority.Authority
}

func (as *authorities) at(state ledger.KeyState) (*authority.Authority, error) {
	as.mu.Lock()
	defer as.mu.Unlock()
	name := fmt.Sprint(state.Keys)
	if as.opened[name] == nil {
		a, err := as.ring.At(state)
		if err != nil {
			return nil, err
		}
		as.opened[name] = a
	}
	return as.opened[name], nil
}

// newest returns the keys of a state. Until the master has fetched them, it returns the last that it had.
func (as *authorities) newest(state ledger.KeyState) *authority.Authority {
	a, err := as.at(state)
	as.mu.Lock()
	defer as.mu.Unlock()
	if err == nil {
		as.latest = a
	}
	return as.latest
}

// Vault keeps the keys that a Maker makes.
type Vault interface{ Put(spec.Secrets) error }

// Maker makes keys, and stores each in the vault before anything refers to it.
type Maker struct {
	authority.Keyring
	Store Vault
	// Spec returns the spec that sets the life of new authorities.
	Spec func() spec.Spec
}

func (m Maker) life() time.Duration { return m.Spec().Master().Settings().AuthorityLife }

// Make implements ledger.KeyMaker.
func (m Maker) Make(kind catalog.KeyKind) (spec.SecretRef, error) {
	return m.keep(authority.NewKey(kind, m.life()))
}

// Follow makes the key that is to follow an old one in a rotation.
func (m Maker) Follow(kind catalog.KeyKind, old spec.SecretRef, renewal bool) (spec.SecretRef, error) {
	if !renewal && kind != catalog.KubernetesCA {
		return m.Make(kind)
	}
	issuer, err := m.Issuer(kind, old)
	switch {
	case err != nil:
		return "", err
	case renewal:
		return m.keep(issuer.Renewed(m.life()))
	}
	return m.keep(issuer.Successor(m.life()))
}

func (m Maker) keep(value string, err error) (spec.SecretRef, error) {
	if err != nil {
		return "", err
	}
	ref := spec.NewSecretKey(m.Founding.ModelSeed).Keyed(spec.RefOf(value))
	return ref, m.Store.Put(spec.Secrets{ref: value})
}
