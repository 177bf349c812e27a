package master

import (
	"context"
	"net/netip"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/version"
	"coven/shared/waiting"
)

// commitTo is the one way by which a master changes the ledger. It starts from the
// newest ledger that it can learn of, so an etcd that went back in time undoes nothing.
func (m *master) commitTo(ctx context.Context, keys *secrets.Keys, c *etcd.Client, edit func(ledger.Ledger) (ledger.Ledger, error)) (ledger.Signed, error) {
	m.CatchUp(ctx)
	known := m.Store.Ledger()
	return c.Commit(ctx, keys.Authority.ModelKey(), func(stored ledger.Ledger) (ledger.Ledger, error) {
		latest, err := ledger.Latest(stored, known)
		if err != nil {
			return stored, err
		}
		if latest.Version != stored.Version {
			m.Log.Warn("etcd has gone back in time, so the ledger that the other units hold replaces its own; Kubernetes' later writes are lost",
				"stored", stored.Version.Revision, "newest", latest.Version.Revision)
		}
		return edit(latest)
	})
}

// tendLedger is the leader's care for the ledger itself, until ctx ends. It gives etcd a
// newer ledger that gossip has brought, and keys the references that an earlier Coven wrote.
func (m *master) tendLedger(ctx context.Context) {
	var checked ledger.Version
	for waiting.Sleep(ctx, busyEvery) {
		v := m.Store.View()
		rekey := v.RekeyDue(version.Version)
		if v.Version == checked && !rekey {
			continue
		}
		err := m.commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
			if key := m.SecretKey(); rekey && key != nil && l.Version == v.Version {
				return ledger.Rekey(l, key), nil
			}
			return l, nil
		})
		if err != nil {
			m.Log.Debug("cannot check the ledger in etcd", "error", err)
			continue
		}
		checked = v.Version
	}
}

// ledgerInEtcd reads the ledger from this master's own member, with nothing but the stored keys.
func (m *master) ledgerInEtcd(ctx context.Context, self netip.Addr) (ledger.Signed, error) {
	stored, err := host.Load[api.Secrets](m.Path(agent.SecretsFile))
	if err != nil {
		return nil, err
	}
	keys, err := authority.Open(stored)
	if err != nil {
		return nil, err
	}
	pool, err := secrets.EtcdPool(keys)
	if err != nil {
		return nil, err
	}
	defer pool.Keep(nil)
	return pool.Ledger(ctx, self)
}
