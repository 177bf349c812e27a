package master

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/relation"
)

const (
	joinPhase = "control-plane-join/etcd"
	// joinPause leaves the turn to other masters after a join that failed.
	joinPause        = 20 * time.Second
	firstAPIPatience = 20 * time.Second
	// probeTimeout is for a member on this machine, which answers at once or not at all.
	probeTimeout = time.Second
)

// failure is why the last join was given up.
type failure struct {
	err error
	at  time.Time
}

func (m *master) joinEtcd(ctx context.Context, p *phase.Pass) error {
	held, err := m.need()
	if err != nil {
		return err
	}
	var addresses []netip.Addr
	for _, g := range m.Store.Ledger().Masters() {
		addresses = append(addresses, g.Address)
	}
	held.etcd.Keep(addresses)
	if !etcd.HasData() {
		if err := m.learn(ctx, p, held); err != nil || p.DryRun {
			return err
		}
	}
	probe, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	s, err := held.etcd.Status(probe, p.Self.Address)
	switch {
	case err != nil || s.Leader == 0:
		return m.awaitMember(ctx, p, held, err == nil)
	case s.Cluster != p.View.Cluster.EtcdID:
		return errForeignData
	case s.Learner:
		setMembership(p, relation.Learner)
		_, err := api.AskMasters(p.View, func(other api.Peer) (struct{}, error) { return m.Client.Promote(ctx, other) }, m.Name)
		if err != nil {
			m.failedJoin.err = fmt.Errorf("etcd dropped this master's learner, which could not be promoted: %w", err)
			return phase.Waiting("waiting to be promoted in etcd: %v", err)
		}
	}
	m.failedJoin = failure{}
	setMembership(p, relation.Voter)
	return nil
}

// awaitMember handles a member that has data but does not serve.
func (m *master) awaitMember(ctx context.Context, p *phase.Pass, held *powers, running bool) error {
	if etcd.Defragmenting() {
		return health.Busy(upkeep.CodeDefragmenting, "defragmenting etcd")
	}
	if _, members, err := m.others(ctx, p, held); err == nil {
		if _, listed := members.At(p.Self.Address); !listed {
			setMembership(p, relation.NoMember)
			if !m.Grant().Alive() {
				return errLeaving
			}
			m.failedJoin.at = time.Now()
			err := p.Change("move the data of a member that etcd dropped to "+etcd.DroppedDir, etcd.SetAside)
			return errors.Join(err, p.Remove(manifestPath(etcdPod)), phase.Waiting("waiting to join etcd again"))
		}
	}
	if running {
		return errNoQuorum
	}
	return m.unhealthy(p, etcdPod, etcd.ErrNoAnswer)
}

var (
	errLeaving  = phase.Waiting("leaving the cluster")
	errNoQuorum = health.Waiting(upkeep.CodeNoQuorum, "etcd has no quorum: a majority of the masters must be up and in reach").
			WithFix("if they are gone for good, run the %s action", catalog.ActRecoverQuorum)
)

// learn joins etcd with no data. etcd takes one learner at a time, which is how
// masters take turns.
func (m *master) learn(ctx context.Context, p *phase.Pass, held *powers) error {
	setMembership(p, relation.NoMember)
	if f := m.failedJoin; f.err != nil && time.Since(f.at) < joinPause {
		return f.err
	}
	via, members, err := m.others(ctx, p, held)
	if err != nil {
		return err
	}
	if !m.Grant().Alive() {
		return errLeaving
	}
	if len(members) == 1 && !p.DryRun && !p.ByHand && m.awaitsFirstAPI(ctx) {
		return phase.Waiting("waiting for the first API server")
	}
	// A member that lost its data has forgotten its votes, and must not come back.
	if old, listed := members.At(p.Self.Address); listed {
		if err := p.Change("remove this master's former etcd member", func() error { return via.Remove(ctx, old) }); err != nil {
			return phase.Waiting("waiting to remove this master's former etcd member: %v", err)
		}
	} else if i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.Learner }); i >= 0 {
		return phase.Waiting("waiting for its turn: %s is joining etcd", nameOf(p.View.Ledger, members[i]))
	}
	// Only now: a member whose files were deleted under it may still hold a needed vote.
	if err := p.Remove(manifestPath(etcdPod)); err != nil {
		return err
	}
	const what = "join etcd as a learner and copy its data"
	if p.DryRun {
		return p.Change(what, nil)
	}
	learner, err := via.AddLearner(ctx, p.Self.Address)
	if err != nil {
		return phase.Waiting("waiting for etcd to take a learner, which needs its members in touch for a few seconds: %v", err)
	}
	setMembership(p, relation.Learner)
	if err := p.Change(what, func() error { return held.etcd.CatchUp(ctx, member(p.Self), via) }); err != nil {
		setMembership(p, relation.NoMember)
		m.failedJoin = failure{errors.Join(err, via.Remove(ctx, learner)), time.Now()}
		return m.failedJoin.err
	}
	m.failedJoin, m.spell = failure{}, spell{}
	return m.installManifests(ctx, p)
}

// awaitsFirstAPI lets a new cluster's API server write its first objects to an etcd of one member, and
// alone. If it takes long, this master may be the one to bring the API up, and joins all the same.
func (m *master) awaitsFirstAPI(ctx context.Context) bool {
	if m.firstAPIDue.IsZero() {
		m.firstAPIDue = time.Now().Add(firstAPIPatience)
	}
	return time.Now().Before(m.firstAPIDue) && node.Healthy(ctx, prober, "https://"+kubeadm.ProxyAddress()+"/readyz") != nil
}

// nameOf words an etcd member as its unit.
func nameOf(l ledger.Ledger, m etcd.Member) string {
	if g, ok := masterAt(l, m.Address); ok {
		return string(g.Unit)
	}
	return "the member at " + m.Address.String()
}

func masterAt(l ledger.Ledger, addr netip.Addr) (ledger.Grant, bool) {
	for _, g := range l.Masters() {
		if g.Address == addr {
			return g, true
		}
	}
	return ledger.Grant{}, false
}
