package master

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/membership"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
)

func (m *master) secrets(ctx context.Context, p *phase.Pass) error {
	path := m.Path(agent.SecretsFile)
	if held, err := m.held(); err == nil {
		file, err := host.Stored(path, held.Secrets)
		if err != nil {
			return err
		}
		return p.Write(file)
	}
	if membership.MayFound(p.View.Ledger, p.Self) {
		return m.makeSecrets(ctx, p)
	}
	if !p.View.Founded() {
		founder, _ := p.View.Holder(p.View.Founder)
		return phase.Waiting("waiting for %s to found the cluster", founder.Unit)
	}
	s, err := api.AskMasters(p.View, func(other api.Peer) (api.Secrets, error) { return m.Client.Secrets(ctx, other) }, m.Name)
	if err != nil {
		return phase.Waiting("waiting for another master to supply the cluster's secrets: %v", err)
	}
	if _, err := m.open(s); err != nil {
		return fmt.Errorf("cannot use the secrets that a master supplied: %w", err)
	}
	return p.Change("store the cluster's secrets", func() error { return host.Save(path, s) })
}

func (m *master) makeSecrets(ctx context.Context, p *phase.Pass) error {
	path := m.Path(agent.SecretsFile)
	s, err := host.Load[api.Secrets](path)
	if err != nil || s.PKI != nil {
		return phase.Blocked("%s is lost or damaged, and no other master has it yet; destroy the model and deploy it again", path)
	}
	job, err := certsJob(p, "certs all")
	if err != nil {
		return err
	}
	return p.Change("generate the cluster's certificate authorities", func() error {
		files, err := job.Run(ctx)
		if err != nil {
			return err
		}
		s.EncryptionKey = make([]byte, authority.EncryptionKeySize)
		if _, err := rand.Read(s.EncryptionKey); err != nil {
			return fmt.Errorf("cannot make the key for Secrets: %w", err)
		}
		s.PKI = map[string][]byte{}
		for _, name := range authority.Shared() {
			s.PKI[name] = files[name]
		}
		return host.Save(path, s)
	})
}

// open refuses secrets that are another cluster's.
func (m *master) open(s api.Secrets) (*authority.Authority, error) {
	a, err := authority.Open(s)
	if err != nil {
		return nil, err
	}
	l := m.Store.Ledger()
	if ledger.KeyOf(a.ModelKey()) != m.Store.Model() || l.Founded() && host.Digest([]byte(a.Kubernetes.PEM)) != l.Cluster.CAHash {
		return nil, errors.New("they are not those that the cluster was founded with")
	}
	return a, nil
}

// held returns the master's powers, and loads them on first use.
func (m *master) held() (*powers, error) {
	if held := m.powers.Load(); held != nil {
		return held, nil
	}
	s, err := host.Load[api.Secrets](m.Path(agent.SecretsFile))
	if err != nil {
		return nil, errNoSecrets
	}
	a, err := m.open(s)
	if err != nil {
		return nil, errNoSecrets
	}
	forEtcd, etcdErr := a.Etcd.Own()
	forKube, kubeErr := a.Kubernetes.Own()
	if err := errors.Join(etcdErr, kubeErr); err != nil {
		return nil, err
	}
	held := &powers{Authority: a}
	if held.etcd, err = etcd.NewPool(forEtcd); err != nil {
		return nil, err
	}
	if held.kube, err = kube.NewClient(forKube); err != nil {
		return nil, err
	}
	held.keeper = kube.NewKeeper(held.kube, m.Wake)
	m.powers.CompareAndSwap(nil, held)
	return m.powers.Load(), nil
}

// need is held for a phase.
func (m *master) need() (*powers, error) {
	held, err := m.held()
	if errors.Is(err, errNoSecrets) {
		err = phase.Waiting("%v", err)
	}
	return held, err
}

// local returns the master's powers with a client of its own etcd member.
func (m *master) local() (*powers, *etcd.Client, error) {
	held, err := m.need()
	if err != nil {
		return nil, nil, err
	}
	c, err := held.etcd.At(m.Grant().Address)
	return held, c, err
}
