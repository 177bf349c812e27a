package master

import (
	"context"
	"net/netip"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/membership"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/relation"
)

// publish fills in the master's side of its relations. The record's bags are
// shared with the store, so they are replaced and never edited.
func (m *master) publish(p *phase.Pass, held *powers) {
	p.Record.Control = &relation.ControlBag{
		APIEndpoint: p.Self.APIServer(), CA: held.Kubernetes.PEM, DNSAddress: p.Cluster.DNSAddress(), DNSDomain: p.Cluster.DNSDomain,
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

func outdated(p *phase.Pass) bool {
	return etcd.Folder{}.Data().Outdated(p.View.Cluster, p.Record.Peers != nil)
}

// staticPods is the master as membership.Pods.
type staticPods struct{ m *master }

func (s staticPods) Install(ctx context.Context, p *phase.Pass) error {
	return s.m.installManifests(ctx, p)
}
func (s staticPods) Stop(ctx context.Context, p *phase.Pass) error {
	return s.m.stopControlPlane(ctx, p)
}
func (s staticPods) RemoveEtcd(p *phase.Pass) error {
	s.m.spell = spell{}
	return p.Remove(manifestPath(etcdPod))
}
func (s staticPods) EtcdSilent(p *phase.Pass) error {
	return s.m.unhealthy(p, etcdPod, etcd.ErrNoAnswer)
}

func (m *master) newJoiner() *membership.Joiner {
	return &membership.Joiner{
		Store: m.Unit, Folder: etcd.Folder{}, Pods: staticPods{m}, Snapshots: m.Path(snapshotsDir), Now: time.Now,
		Keys: func() (membership.Keys, error) {
			held, err := m.need()
			if err != nil {
				return membership.Keys{}, err
			}
			return membership.Keys{Etcd: held.etcd, Model: held.ModelKey(), CAHash: host.Digest([]byte(held.Kubernetes.PEM))}, nil
		},
		AskPromotion: func(ctx context.Context, p *phase.Pass) error {
			_, err := api.AskMasters(p.View, func(other api.Peer) (struct{}, error) { return m.Client.Promote(ctx, other) }, m.Name)
			return err
		},
		APIReady: func(ctx context.Context) bool {
			return node.Healthy(ctx, prober, "https://"+kubeadm.ProxyAddress()+"/readyz") == nil
		},
	}
}

func (m *master) members(held *powers) *membership.Members {
	return &membership.Members{
		Self: m.Grant(), Store: m.Unit, Etcd: held.etcd, Change: kube.Logged(m.Log), Now: time.Now,
		CheckAPI: func(ctx context.Context) error { return node.Healthy(ctx, prober, components[0].health) },
	}
}

func (m *master) checkEtcd(ctx context.Context, p *phase.Pass) error {
	held, err := m.need()
	if err == nil {
		err = m.joiner.PrepareData(ctx, p)
	}
	if err != nil || !p.View.Founded() {
		return err
	}
	m.publish(p, held)
	var addresses []netip.Addr
	for _, g := range m.Store.Ledger().Masters() {
		addresses = append(addresses, g.Address)
	}
	held.etcd.Keep(addresses)
	return m.joiner.CheckJoinable(ctx, p)
}

func (m *master) promote(ctx context.Context, c agent.Caller, _ struct{}) (none struct{}, err error) {
	held, err := m.need()
	if err != nil {
		return none, err
	}
	return none, m.members(held).Promote(ctx, c.Grant)
}
