package nodes

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/ledger"
)

// Access keeps the rules in the Kubernetes API that say who may use it.
type Access struct {
	Replica *agent.Replica
	Log     *slog.Logger
	Secrets *secrets.Holder
	// Leads reports whether a pass does the leader's part.
	Leads func(*phase.Pass) bool
	// KubeadmConfig returns the objects that are stored together with the rules.
	KubeadmConfig func(context.Context, *phase.Pass) ([]kube.Object, error)

	// mu is held from applying a ledger's rules until that ledger is committed, so that older rules never overwrite newer ones.
	mu sync.Mutex
	// changed is signalled by the store, once listen has set that up.
	listen  sync.Once
	changed chan struct{}
}

// Upload is the phase in which the leader stores the rules and kubeadm's configuration.
func (a *Access) Upload(ctx context.Context, p *phase.Pass) error {
	if !a.Leads(p) {
		if leader, ok := p.View.Leader(); !ok || leader.Unit == p.Self.Unit {
			return phase.Waiting("waiting for the masters to elect a leader")
		}
		return nil
	}
	config, err := a.KubeadmConfig(ctx, p)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	rules, err := kube.Access(a.Replica.View())
	if err != nil {
		return err
	}
	return a.Secrets.Keep(ctx, p, append(rules, config...))
}

// ShutOut applies the rules that a unit's revocation will bring, and then has it committed.
func (a *Access) ShutOut(ctx context.Context, revoke ledger.Change, commit func() error) error {
	keys, err := a.Secrets.Keys()
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var rules []kube.Object
	next := a.Replica.View()
	if next.Ledger, err = revoke(next.Ledger); err == nil {
		rules, err = kube.Access(next)
	}
	if err == nil {
		err = keys.Keeper.Keep(ctx, rules, kube.Logged(a.Log.With("phase", "leader")))
	}
	if err != nil {
		return fmt.Errorf("revoking its credentials: %w", err)
	}
	return commit()
}
