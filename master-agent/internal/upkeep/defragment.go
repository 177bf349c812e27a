package upkeep

import (
	"context"
	"fmt"
	"slices"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

const (
	// A full etcd takes no lock. So each master may begin only in its own slot of time,
	// and only while all other members answer; one that is being defragmented does not.
	slot = 2 * time.Second
	// slotMargin, at the end of a slot, allows for clocks that differ.
	slotMargin = time.Second
)

// untilSlot is how long the master of some rank must wait before it may begin.
func untilSlot(now time.Time, rank, masters int) time.Duration {
	round := time.Duration(masters) * slot
	into := (time.Duration(now.UnixNano()) - time.Duration(rank)*slot) % round
	if masters == 1 || into < slot-slotMargin {
		return 0
	}
	return round - into
}

type shrunk struct {
	before, after int64
	took          time.Duration
}

// defragment rewrites this master's database, when no other member is away.
func (m Member) defragment(ctx context.Context, urgent bool) (result shrunk, err error) {
	pool, own, err := m.connect()
	if err != nil {
		return result, err
	}
	others, err := m.awaitTurn(ctx, pool, own, urgent)
	if err != nil {
		return result, err
	}
	s, err := own.Status(ctx)
	if err != nil {
		return result, err
	}
	if rest := healthy(others); s.Leader == s.ID && len(rest) > 0 {
		// A leader that is busy would only make the others slower.
		_ = pool.HandOver(ctx, etcd.MemberOf(m.Unit.Replica.Grant()), rest[0])
	}
	began := time.Now()
	if err := own.Defragment(ctx, s.InUse); err != nil {
		return result, err
	}
	result.before, result.took = s.Bytes, time.Since(began)
	if s, err = own.Status(ctx); err != nil {
		return result, err
	}
	result.after = s.Bytes
	m.Unit.Log.Info(fmt.Sprintf("defragment etcd from %s to %s", etcd.Size(result.before), etcd.Size(result.after)))
	return result, nil
}

// awaitTurn waits up to downTimeout for the other members. After that an urgent
// need goes ahead, since a full etcd has no writes to lose.
func (m Member) awaitTurn(ctx context.Context, pool *etcd.Pool, own *etcd.Client, urgent bool) ([]etcd.Voter, error) {
	for began := time.Now(); ; {
		masters := m.Unit.Replica.Ledger().Masters()
		rank := slices.IndexFunc(masters, func(g ledger.Grant) bool { return g.Unit == m.Unit.Name })
		if !waiting.Sleep(ctx, untilSlot(time.Now(), rank, len(masters))) {
			return nil, ctx.Err()
		}
		others, err := m.otherVoters(ctx, pool, own)
		down, late := slices.IndexFunc(others, isDown), time.Since(began) > downTimeout
		// The answers may have taken the rest of the slot.
		if err == nil && (down < 0 && untilSlot(time.Now(), rank, len(masters)) == 0 || late && (urgent || down < 0)) {
			return others, nil
		}
		if late && err == nil {
			err = fmt.Errorf("the member at %s does not answer, so it could cost the quorum; start that master, or remove it", others[down].Address)
		}
		if late {
			return nil, fmt.Errorf("cannot defragment etcd: %w", err)
		}
		if !waiting.Sleep(ctx, slotMargin) {
			return nil, ctx.Err()
		}
	}
}
