package master

import (
	"context"
	"fmt"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
	"coven/shared/relation"
)

const (
	codeForeignData health.Code = "etcd-foreign-data"
	codeDataLost    health.Code = "etcd-data-lost"
)

var errForeignData = health.Blocked(codeForeignData, "%s holds etcd data that is not this model's", kubeadm.EtcdDataDir).WithFix("move it away")

func member(g ledger.Grant) etcd.Member { return etcd.Member{Name: g.Node, Address: g.Address} }

func (m *master) checkEtcd(ctx context.Context, p *phase.Pass) error {
	held, err := m.need()
	if err != nil {
		return err
	}
	if mayFound(p) {
		if err := m.found(ctx, p, held); err != nil || p.DryRun {
			return err
		}
	}
	if err := m.followRestore(ctx, p); err != nil {
		return err
	}
	m.publish(p, held)
	// A member is repaired with no word from the others, who may be waiting for it.
	if etcd.HasData() {
		return nil
	}
	setMembership(p, relation.NoMember)
	if len(p.View.Masters()) == 1 {
		return health.Blocked(codeDataLost, "etcd's data in %s is gone and no other master holds it", kubeadm.EtcdDataDir).
			WithFix("run the %s action with a backup, or with one of the snapshots in %s", catalog.ActRestore, m.Path(snapshotsDir))
	}
	_, _, err = m.others(ctx, p, held)
	return err
}

func (m *master) found(ctx context.Context, p *phase.Pass, held *powers) error {
	if !etcd.HasData() {
		err := p.Change("found the cluster", func() error {
			return held.etcd.Found(ctx, member(p.Self), func(id uint64) (ledger.Signed, error) {
				l, err := ledger.Found(p.View.Ledger, ledger.Identity{CAHash: host.Digest([]byte(held.Kubernetes.PEM)), EtcdID: id})
				if err != nil {
					return nil, err
				}
				return l.Sign(held.ModelKey())
			})
		})
		if err != nil || p.DryRun {
			return err
		}
	}
	signed, err := etcd.FoundingLedger()
	if err == nil {
		err = m.Accept(signed)
	}
	if err != nil {
		return errForeignData
	}
	p.View = m.Store.View()
	return m.installManifests(ctx, p)
}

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

func setMembership(p *phase.Pass, standing relation.Membership) {
	if p.Record.Peers != nil {
		peers := *p.Record.Peers
		peers.Etcd = standing
		p.Record.Peers = &peers
	}
}

// others finds another master whose etcd has a quorum, and lists the members
// through it. It also takes that etcd's ledger, which gossip may not have brought.
func (m *master) others(ctx context.Context, p *phase.Pass, held *powers) (*etcd.Client, etcd.Members, error) {
	type answer struct {
		via     *etcd.Client
		members etcd.Members
		err     error
	}
	masters := p.View.Select(func(g ledger.Grant) bool { return g.Role == m.Role && g.Unit != m.Name })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, len(masters))
	for _, g := range masters {
		go func() {
			via, members, err := m.ask(ctx, held, g)
			answers <- answer{via, members, err}
		}()
	}
	var best answer
	for range masters {
		if a := <-answers; a.err == nil && best.via == nil {
			best = a
			cancel()
		}
	}
	if best.via == nil {
		return nil, nil, health.Waiting(upkeep.CodeNoQuorum, "waiting for the other masters' etcd: none answers with a quorum")
	}
	return best.via, best.members, nil
}

func (m *master) ask(ctx context.Context, held *powers, other ledger.Grant) (*etcd.Client, etcd.Members, error) {
	via, err := held.etcd.At(other.Address)
	if err != nil {
		return nil, nil, err
	}
	members, err := via.Members(ctx)
	if err != nil {
		return nil, nil, err
	}
	signed, err := via.Ledger(ctx)
	if err == nil {
		err = m.Store.MergeLedger(signed)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the ledger from %s: %w", other.Unit, err)
	}
	// A master that has yet to hear of a restore still serves the data from before it.
	if s, err := via.Status(ctx); err != nil {
		return nil, nil, err
	} else if s.Cluster != m.Store.Ledger().Cluster.EtcdID {
		return nil, nil, fmt.Errorf("the etcd of %s is not the cluster's", other.Unit)
	}
	return via, members, nil
}
