package master

import (
	"context"
	"net/netip"
	"time"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/relation"
)

// publish fills in the master's side of its relations. The record's bags are
// shared with the store, so they are replaced and never edited.
func (m *master) publish(p *phase.Pass, keys *secrets.Keys) {
	p.Record.Control = &relation.ControlBag{
		APIEndpoint: p.Self.APIServer(), CA: keys.Authority.Kubernetes.PEM, DNSAddress: p.Cluster.DNSAddress(), DNSDomain: p.Cluster.DNSDomain,
	}
	peers := relation.PeersBag{Cluster: p.View.Cluster, Address: p.Self.Address, Etcd: relation.NoMember, Term: m.term.Load()}
	if p.Record.Peers != nil {
		peers.Etcd = p.Record.Peers.Etcd
	}
	if departures := m.departures.Load(); departures != nil {
		peers.Departures = *departures
	}
	if waits := m.rolling.Load(); waits != nil {
		peers.Rollout = *waits
	}
	p.Record.Peers = &peers
}

func (m *master) newJoiner() *membership.Joiner {
	return &membership.Joiner{
		Store: m.Unit, Folder: etcd.Folder{}, Pods: m.pods, Health: m.health, Snapshots: m.Path(snapshotsDir), Now: time.Now,
		Keys: func() (membership.Keys, error) {
			keys, err := m.secrets.Require()
			if err != nil {
				return membership.Keys{}, err
			}
			return membership.Keys{Etcd: keys.Etcd, Model: keys.Authority.ModelKey(), CAHash: keys.CAHash()}, nil
		},
		AskPromotion: func(ctx context.Context, p *phase.Pass) error {
			_, err := api.AskMasters(p.View, func(other api.Peer) (struct{}, error) { return m.Client.Promote(ctx, other) }, m.Name)
			return err
		},
		APIReady: controlplane.AnyAPIServerReady,
	}
}

func (m *master) members(keys *secrets.Keys) *membership.Members {
	return &membership.Members{
		Self: m.Grant(), Store: m.Unit, Etcd: keys.Etcd, Change: kube.Logged(m.Log), Now: time.Now,
		CheckAPI: controlplane.CheckAPIServer,
	}
}

func (m *master) checkEtcd(ctx context.Context, p *phase.Pass) error {
	keys, err := m.secrets.Require()
	if err == nil {
		err = m.joiner.PrepareData(ctx, p)
	}
	if err != nil || !p.View.Founded() {
		return err
	}
	m.publish(p, keys)
	var addresses []netip.Addr
	for _, g := range m.Store.Ledger().Masters() {
		addresses = append(addresses, g.Address)
	}
	keys.Etcd.Keep(addresses)
	return m.joiner.CheckJoinable(ctx, p)
}

func (m *master) promote(ctx context.Context, c agent.Caller, _ struct{}) (none struct{}, err error) {
	keys, err := m.secrets.Require()
	if err != nil {
		return none, err
	}
	return none, m.members(keys).Promote(ctx, c.Grant)
}
