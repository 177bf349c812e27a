package membership

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// firstAPITimeout is how long a master waits for a new cluster's first API server before it joins.
const firstAPITimeout = 20 * time.Second

// Folder is the master's data folder for etcd.
type Folder interface {
	Data() etcd.Data
	Defragmenting() bool
	SetAside() error
	FoundingLedger() (ledger.Signed, error)
	RestoredLedger() (ledger.Signed, error)
	AdoptRestored() error
	DiscardRestored() error
}

// Pods is the master's static pods.
type Pods interface {
	Install(context.Context, *phase.Pass) error
	// Stop stops them all, and RemoveEtcd only etcd. The next Install starts them again.
	Stop(context.Context, *phase.Pass) error
	RemoveEtcd(*phase.Pass) error
}

// Health watches the static pods.
type Health interface {
	// EtcdSilent returns the status of an etcd that does not answer.
	EtcdSilent(*phase.Pass) error
	// Reset gives the pods their full time to start again.
	Reset()
}

// Keys is what the cluster's keys give a Joiner.
type Keys struct {
	Etcd  Etcd
	Model ed25519.PrivateKey
	// CA is the Kubernetes CA certificate, as PEM.
	CA string
}

// Joiner makes its master a voting member of etcd. Its methods are phases.
type Joiner struct {
	Store  Store
	Folder Folder
	Pods   Pods
	Health Health
	// Keys fails until the master holds the cluster's keys.
	Keys func() (Keys, error)
	// AskPromotion asks the other masters to promote this master's learner.
	AskPromotion func(context.Context, *phase.Pass) error
	// APIReady reports whether any of the cluster's API servers is.
	APIReady func(context.Context) bool
	// Snapshots is the folder of the master's snapshots, for a message.
	Snapshots string
	Now       func() time.Time

	failure     error
	failed      time.Time
	firstAPIDue time.Time
}

// Join takes the master as far towards a vote as it can go now.
func (j *Joiner) Join(ctx context.Context, p *phase.Pass) error {
	keys, err := j.Keys()
	if err != nil {
		return err
	}
	o := j.observe(ctx, p, keys.Etcd)
	// Asking the others may have brought a newer ledger than the pass began with.
	l := j.Store.View().Ledger
	// That ledger may name a restored cluster. The cluster that the pass began with is kept, so that
	// the old data is not reported as another cluster's before the next pass sets it aside.
	l.Cluster = p.View.Cluster
	step := Next(l, p.Self, o, j.Now())
	if !o.HasData || step.Removed {
		publishMembership(p, relation.NoMember)
	}
	switch step.Action {
	case Wait:
		return step.Reason
	case AwaitStart:
		return j.Health.EtcdSilent(p)
	case DropData:
		j.failed = j.Now()
		err := p.Change("move the data of a member that etcd dropped to "+etcd.DroppedDir, j.Folder.SetAside)
		return errors.Join(err, j.Pods.RemoveEtcd(p), phase.Waiting("waiting to join etcd again"))
	case DropLearner:
		what := "drop the etcd learner of " + NameOf(l, *step.Former) + ", which is leaving"
		if err := p.Change(what, func() error { return keys.Etcd.Remove(ctx, o.Others.Via, *step.Former) }); err != nil {
			return phase.Waiting("waiting to %s: %v", what, err)
		}
		return step.Reason
	case Join:
		if err := j.addLearner(ctx, p, keys.Etcd, *o.Others, step.Former); err != nil || p.DryRun {
			return err
		}
		// The master has data now, so this does not come back here.
		return j.Join(ctx, p)
	case AskPromotion:
		publishMembership(p, relation.Learner)
		if err := j.AskPromotion(ctx, p); err != nil {
			// This is reported if the leader drops the learner.
			j.failure = fmt.Errorf("etcd dropped this master's learner, which could not be promoted: %w", err)
			return phase.Waiting("waiting to be promoted in etcd: %v", err)
		}
	}
	j.failure, j.failed = nil, time.Time{}
	publishMembership(p, relation.Voter)
	return nil
}

func (j *Joiner) observe(ctx context.Context, p *phase.Pass, e Etcd) Observed {
	o := Observed{HasData: j.Folder.Data().Present, Failure: j.failure, Failed: j.failed}
	if o.HasData {
		probe, cancel := context.WithTimeout(ctx, etcd.LocalTimeout)
		defer cancel()
		if s, err := e.Status(probe, p.Self.Address); err == nil {
			o.Own = &s
		}
		o.Defragmenting = !o.serves() && j.Folder.Defragmenting()
	}
	if o.serves() || o.Defragmenting || !o.HasData && o.paused(j.Now()) {
		return o
	}
	o.Others = j.others(ctx, p, e)
	// A new cluster's API server writes its first objects faster to an etcd of one member. If it takes
	// long, this master may be the one that can bring the API up, and so it joins all the same.
	if !o.HasData && o.Others != nil && len(o.Others.Members) == 1 && !p.DryRun && !p.ByHand {
		if j.firstAPIDue.IsZero() {
			j.firstAPIDue = j.Now().Add(firstAPITimeout)
		}
		o.FirstAPIStarting = j.Now().Before(j.firstAPIDue) && !j.APIReady(ctx)
	}
	return o
}

func (j *Joiner) others(ctx context.Context, p *phase.Pass, e Etcd) *etcd.Quorum {
	return FindQuorum(ctx, e, j.Store, p.View.Select(func(g ledger.Grant) bool { return g.Role == catalog.Master && g.Unit != p.Self.Unit }))
}

func (j *Joiner) addLearner(ctx context.Context, p *phase.Pass, e Etcd, q etcd.Quorum, former *etcd.Member) error {
	if former != nil {
		if err := p.Change("remove this master's former etcd member", func() error { return e.Remove(ctx, q.Via, *former) }); err != nil {
			return phase.Waiting("waiting to remove this master's former etcd member: %v", err)
		}
	}
	// etcd's pod stops only after the former member is removed. An etcd whose files were deleted
	// still runs and votes, and the removal may have needed that vote for its quorum.
	if err := j.Pods.RemoveEtcd(p); err != nil {
		return err
	}
	const what = "join etcd as a learner and copy its data"
	if p.DryRun {
		return p.Change(what, nil)
	}
	// The master's removal may have arrived during the calls above.
	if !j.Store.View().IsAlive(p.Self.Unit) {
		return errLeaving
	}
	learner, err := e.AddLearner(ctx, q.Via, p.Self.Address)
	if err != nil {
		return phase.Waiting("waiting for etcd to take a learner, which needs its members in touch for a few seconds: %v", err)
	}
	publishMembership(p, relation.Learner)
	if err := p.Change(what, func() error { return e.CatchUp(ctx, etcd.MemberOf(p.Self), q.Via) }); err != nil {
		publishMembership(p, relation.NoMember)
		j.failure, j.failed = errors.Join(err, e.Remove(ctx, q.Via, learner)), j.Now()
		return j.failure
	}
	j.failure, j.failed = nil, time.Time{}
	j.Health.Reset()
	return j.Pods.Install(ctx, p)
}

// publishMembership publishes the master's place in etcd. The record shares its bags with
// the store, so the bag is replaced and not edited.
func publishMembership(p *phase.Pass, membership relation.Membership) {
	if p.Record.Peers != nil {
		peers := *p.Record.Peers
		peers.Etcd = membership
		p.Record.Peers = &peers
	}
}
