// Package secrets holds the cluster's keys and secret options on a master, serves them
// to the units that are entitled to them, and signs certificates.
package secrets

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
	"coven/shared/pki"
	"coven/shared/spec"
)

// Keys is the cluster's keys, with the clients that they let a master use. The clients follow a rotation.
type Keys struct {
	Ring   authority.Keyring
	Etcd   *etcd.Pool
	Kube   *kube.Client
	Keeper *kube.Keeper

	authorities *authorities
	ledger      func() ledger.Ledger
}

// Authority returns the keys that the newest ledger names, or the last that this master had until it holds those.
func (k *Keys) Authority() *authority.Authority { return k.authorities.newest(k.ledger().Keys.Now) }

// SecretKey is the key of the digests by which the ledger names secret options. No rotation changes it.
func (k *Keys) SecretKey() spec.SecretKey { return spec.NewSecretKey(k.Ring.Founding.ModelSeed) }

var errNoSecrets = errors.New("this master does not hold the cluster's secrets yet")

// Holder gets the cluster's keys for a master, and keeps them.
type Holder struct {
	Unit *agent.Unit
	// CertsJob is the run of kubeadm that makes a new cluster's authorities.
	CertsJob func(*phase.Pass) (kubeadm.Job, error)

	keys    atomic.Pointer[Keys]
	copying agent.Job[struct{}]
}

// NewHolder returns a Holder that has no keys yet.
func NewHolder(u *agent.Unit, certsJob func(*phase.Pass) (kubeadm.Job, error)) *Holder {
	return &Holder{Unit: u, CertsJob: certsJob, copying: agent.Job[struct{}]{Timeout: copyTimeout, Retry: time.Second}}
}

// copyTimeout lets the largest secret option cross a slow link.
const copyTimeout = 5 * time.Minute

// Keys returns the cluster's keys, and reads them from the disk on first use.
func (h *Holder) Keys() (*Keys, error) {
	if keys := h.keys.Load(); keys != nil {
		return keys, nil
	}
	s, err := host.Load[api.Secrets](h.Unit.Path(agent.SecretsFile))
	if err != nil {
		return nil, errNoSecrets
	}
	a, err := h.open(s)
	if err != nil {
		return nil, errNoSecrets
	}
	keys := &Keys{Ring: authority.Keyring{Founding: s, Vault: h.Unit.Vault.Get}, ledger: h.Unit.Replica.Ledger}
	keys.authorities = &authorities{ring: keys.Ring, opened: map[string]*authority.Authority{}, latest: a}
	keys.Etcd = etcd.NewPool(func() (pki.Credential, error) { return keys.Authority().Etcd.Own() })
	if keys.Kube, err = kube.NewClient(func() (pki.Credential, error) { return keys.Authority().Kubernetes.Own() }); err != nil {
		return nil, err
	}
	keys.Keeper = kube.NewKeeper(keys.Kube.Objects, h.Unit.Wake)
	h.keys.CompareAndSwap(nil, keys)
	return h.keys.Load(), nil
}

// Require returns the cluster's keys, or a waiting status until this master has fetched them.
func (h *Holder) Require() (*Keys, error) {
	keys, err := h.Keys()
	if errors.Is(err, errNoSecrets) {
		err = phase.Waiting("%v", err)
	}
	return keys, err
}

// Rendered returns the keys that a pass renders, which are older than the ledger's until the master has had its turn.
func (h *Holder) Rendered(ctx context.Context, p *phase.Pass) (*authority.Authority, error) {
	keys, err := h.Require()
	if err != nil {
		return nil, err
	}
	a, err := keys.authorities.at(p.Keys())
	if !errors.Is(err, authority.ErrLacking) {
		return a, err
	}
	if _, err = h.Unit.Vault.FetchAll(ctx, p, ledger.Keys{Now: p.Keys()}.Needed()...); err == nil {
		return keys.authorities.at(p.Keys())
	}
	return nil, phase.Waiting("waiting for another master to supply the rotated keys; if none has them, run the %s action, which makes new ones", catalog.ActRestore)
}

// Founded returns the cluster's keys. It fails until the cluster is founded, and this master holds those in use.
func (h *Holder) Founded() (*Keys, error) {
	l := h.Unit.Replica.Ledger()
	if !l.Founded() {
		return nil, errors.New("the cluster is not founded yet")
	}
	keys, err := h.Keys()
	if err == nil {
		_, err = keys.authorities.at(l.Keys.Now)
	}
	return keys, err
}

// OwnEtcd returns the cluster's keys with a client of this master's etcd member.
func (h *Holder) OwnEtcd() (*Keys, *etcd.Client, error) {
	keys, err := h.Require()
	if err != nil {
		return nil, nil, err
	}
	c, err := keys.Etcd.At(h.Unit.Replica.Grant().Address)
	return keys, c, err
}

// Keep has the objects stay in the Kubernetes API as they are given.
func (h *Holder) Keep(ctx context.Context, p *phase.Pass, objects []kube.Object) error {
	keys, err := h.Require()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	return keys.Keeper.Keep(ctx, objects, p.Change)
}

// Obtain is the phase that makes the cluster's keys on the founder, and fetches them on any other master.
func (h *Holder) Obtain(ctx context.Context, p *phase.Pass) error {
	path := h.Unit.Path(agent.SecretsFile)
	if keys, err := h.Keys(); err == nil {
		file, err := host.Stored(path, keys.Ring.Founding)
		if err != nil {
			return err
		}
		return p.Write(file)
	}
	if p.View.MayFound(p.Self) {
		return h.makeSecrets(ctx, p)
	}
	if !p.View.Founded() {
		founder, _ := p.View.Holder(p.View.Founder)
		return phase.Waiting("waiting for %s to found the cluster", founder.Unit)
	}
	s, err := api.AskMasters(p.View, func(other api.Peer) (api.Secrets, error) { return h.Unit.Client.Secrets(ctx, other) }, h.Unit.Name)
	if err != nil {
		return phase.Waiting("waiting for another master to supply the cluster's secrets: %v", err)
	}
	if _, err := h.open(s); err != nil {
		return fmt.Errorf("cannot use the secrets that a master supplied: %w", err)
	}
	return p.Change("store the cluster's secrets", func() error { return host.Save(path, s) })
}

func (h *Holder) makeSecrets(ctx context.Context, p *phase.Pass) error {
	path := h.Unit.Path(agent.SecretsFile)
	s, err := host.Load[api.Secrets](path)
	if err != nil || s.PKI != nil {
		return phase.Blocked("%s is lost or damaged, and no other master has it yet; destroy the model and deploy it again", path)
	}
	job, err := h.CertsJob(p)
	if err != nil {
		return err
	}
	return p.Change("generate the cluster's certificate authorities", func() error {
		files, err := job.Run(ctx)
		if err != nil {
			return err
		}
		s.EncryptionKey = pki.RandomBytes(authority.EncryptionKeySize)
		s.PKI = map[string][]byte{}
		for _, name := range authority.Shared() {
			s.PKI[name] = files[name]
		}
		return host.Save(path, s)
	})
}

// open refuses secrets that are another cluster's.
func (h *Holder) open(s api.Secrets) (*authority.Authority, error) {
	a, err := authority.Open(s)
	if err != nil {
		return nil, err
	}
	l := h.Unit.Replica.Ledger()
	if ledger.KeyOf(ed25519.NewKeyFromSeed(s.ModelSeed)) != h.Unit.Replica.Store.Model() || l.Founded() && l.ClusterID() != ledger.NewClusterID(a.Kubernetes.PEM) {
		return nil, errors.New("they are not those that the cluster was founded with")
	}
	return a, nil
}
