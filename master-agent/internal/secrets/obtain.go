package secrets

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"coven/master-agent/internal/authority"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
)

// Obtain is the phase that makes the cluster's keys on the founder, and fetches them on any other master.
func (h *Holder) Obtain(ctx context.Context, p *phase.Pass) error {
	path := h.Unit.Path(agent.SecretsFile)
	if keys, err := h.Keys(); err == nil {
		file, err := host.Stored(path, keys.Authority.Secrets)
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
		s.EncryptionKey = make([]byte, authority.EncryptionKeySize)
		rand.Read(s.EncryptionKey)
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
	if ledger.KeyOf(a.ModelKey()) != h.Unit.Replica.Store.Model() || l.Founded() && !l.TrustsCA(a.Kubernetes.PEM) {
		return nil, errors.New("they are not those that the cluster was founded with")
	}
	return a, nil
}
