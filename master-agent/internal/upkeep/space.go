package upkeep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/ledger"
)

const (
	shrinkTimeout = 15 * time.Minute
	shrinkPause   = time.Second
	shrinkRetry   = 15 * time.Second
	// downTimeout is how long a full etcd waits for a member that may only be busy.
	downTimeout = 2 * time.Minute
)

// spaceKeeper keeps a member writable, and says so if it is not.
type spaceKeeper struct {
	Member
	observe   func(Usage)
	shrinking agent.Job[struct{}]
	// alarmed is set if the last pass found etcd full.
	alarmed bool
	// heldUp is since when an extension of the quota has waited, with the ledger at heldAt.
	heldUp time.Time
	heldAt ledger.Version

	mu   sync.Mutex
	done history
}

// Usage is the size of a member's database, the part of it that holds data, and the quota that it must stay under.
type Usage struct{ Bytes, InUse, Quota int64 }

// SpacePhase is the phase that checks a write, and makes room for more. It tells observe each size that it reads.
func (m Member) SpacePhase(observe func(Usage)) phase.Phase {
	k := &spaceKeeper{Member: m, observe: observe}
	k.shrinking.Timeout, k.shrinking.Retry = shrinkTimeout, shrinkRetry
	return phase.Phase{Name: "etcd-space", Summary: "Check that etcd takes a write; compact, defragment and disarm its alarm when due", Run: k.run}
}

func (k *spaceKeeper) run(ctx context.Context, p *phase.Pass) error {
	pool, own, err := k.connect()
	if err != nil || p.DryRun {
		return err
	}
	var s space
	if s.asked, err = Quota(p.Spec); err != nil {
		return err
	}
	refusal := own.CheckWrite(ctx)
	if refusal == nil && p.Trial {
		refusal = own.CheckCommit(ctx, k.Unit.Replica.Store.SignedLedger())
	}
	alarmed := errors.Is(refusal, etcd.ErrFull)
	if refusal != nil && !alarmed {
		return failTrial(p, notWritable(refusal))
	}
	if s.Status, err = own.Status(ctx); err != nil {
		return failTrial(p, notWritable(err))
	}
	k.observe(Usage{Bytes: s.Bytes, InUse: s.InUse, Quota: s.limit()})
	// One successful write does not prove that there is room, since another master may have
	// disarmed the alarm for a moment to write the ledger.
	s.full, k.alarmed = alarmed || k.alarmed && !s.hasRoom(), alarmed

	done := k.history(s.full)
	next := decide(s, done, time.Now())
	switch next {
	case nothing:
	case disarm:
		s.full, err = k.disarm(ctx, p, pool, own)
	case extend:
		err = k.extend(ctx, p, pool, own, s)
	case compact, defragment:
		outcome := k.shrinking.Poll(ctx, k.Unit.Jobs, p, fmt.Sprint(next), shrinkPause, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, k.shrink(ctx, next, s)
		})
		err = outcome.Err
	}
	if err != nil {
		p.Report(health.Warning(codeNotShrunk, "%v", err))
	}
	return report(p, s, makesRoom(next, done) && err == nil)
}

// history forgets what was done for a full etcd once that is over.
func (k *spaceKeeper) history(full bool) history {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !full {
		k.done.compacted, k.done.defragmented, k.heldUp = 0, 0, time.Time{}
	}
	return k.done
}

// disarm ends the alarm, unless another member would raise it again at once.
func (k *spaceKeeper) disarm(ctx context.Context, p *phase.Pass, pool *etcd.Pool, own *etcd.Client) (stillFull bool, err error) {
	others, err := k.otherVoters(ctx, pool, own)
	if err != nil || slices.ContainsFunc(others, func(v etcd.Voter) bool { return v.Healthy && !etcd.Fits(v.Status.Bytes, v.Status.Quota) }) {
		return true, err
	}
	alarms, err := own.Alarms(ctx, etcd.NoSpace)
	if err == nil {
		err = p.Change("disarm etcd's NOSPACE alarm, since there is room", func() error { return own.Disarm(ctx, alarms) })
	}
	return err != nil || own.CheckWrite(ctx) != nil, err
}

// extend restarts the member with a reserve. The members go in the order of their addresses.
func (k *spaceKeeper) extend(ctx context.Context, p *phase.Pass, pool *etcd.Pool, own *etcd.Client, s space) error {
	flag, err := QuotaFlag(p)
	// An extension would let a quota that is too small pass its trial. A larger flag means that the restart is under way.
	if err != nil || p.Trial || flag > s.Quota {
		return err
	}
	others, err := k.otherVoters(ctx, pool, own)
	if err != nil {
		return err
	}
	// A rollout restarts members too, and so comes first for as long as it makes progress.
	_, halted := p.View.Halted()
	rolling := len(p.View.Rollout.Turns) > 0 || !halted && p.Spec.Revision != p.View.Spec.Revision
	if k.heldUp.IsZero() || k.heldAt != p.View.Version {
		k.heldUp, k.heldAt = time.Now(), p.View.Version
	}
	if !mayExtend(p.Self.Address, others, rolling, time.Since(k.heldUp)) {
		return nil
	}
	defer k.Unit.Wake()
	to := s.Bytes + extension
	return p.Change("extend etcd's quota to "+etcd.Size(to)+", so that the model can still be changed", func() error { return extendQuota(p.Spec, to) })
}

func (k *spaceKeeper) shrink(ctx context.Context, next step, s space) error {
	_, own, err := k.connect()
	if err != nil {
		return err
	}
	if next == compact {
		if err = own.Compact(ctx, s.Revision); err == nil {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.done.compacted = s.Revision
		}
		return err
	}
	result, err := k.defragment(ctx, s.full)
	if err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.done.defragmented, k.done.ended, k.done.took, k.done.left = k.done.compacted, time.Now(), result.took, result.after
	}
	return err
}

// report tells of a member that is full, or nearly so.
func report(p *phase.Pass, s space, makingRoom bool) error {
	usage := fmt.Sprintf("%s of its quota of %s", etcd.Size(s.Bytes), etcd.Size(s.limit()))
	if !s.full {
		if s.nearlyFull() {
			p.Report(health.Warning(codeNearlyFull, "etcd uses %s, and takes no writes once it is full", usage).
				WithFix("delete objects, or %s", raiseCommand(p.View.Ledger, s.Bytes)))
		}
		return nil
	}
	newest, newestErr := Quota(p.View.Spec)
	proven, provenErr := Quota(p.View.Rollout.Addons.Spec())
	if err := errors.Join(newestErr, provenErr); err != nil {
		return err
	}
	const cause = "etcd is full, and its NOSPACE alarm stops all writes"
	_, halted := p.View.Halted()
	switch {
	case p.Trial && s.asked < proven && !s.hasRoom():
		// Other changes must be able to pass while etcd is full: they may be the cure.
		return health.Blocked(codeFull, "%s: it uses %s", cause, usage)
	case s.hasRoom():
		p.Report(health.Waiting(codeFull, "%s: waiting for the other members to have room", cause))
	case etcd.Fits(s.Bytes, newest) && !halted:
		p.Report(health.Waiting(codeFull, "%s: waiting for the new quota of %s", cause, etcd.Size(newest)))
	default:
		c := health.Blocked(codeFull, "%s: it uses %s", cause, usage)
		c.Heals = makingRoom
		p.Report(c.WithFix("delete at least %s of objects, or %s", etcd.Size(s.Bytes-s.limit()+etcd.Room(s.limit())), raiseCommand(p.View.Ledger, s.Bytes)))
	}
	return nil
}
