package gossip

import (
	"context"
	"slices"

	"github.com/hashicorp/memberlist"

	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

const (
	// A packet holds one record, or a dozen notices. So once inlineQueue broadcasts are waiting, even a small record
	// is announced by a notice.
	inlineQueue = 2
	// broadcastQueue bounds the queue, so a unit that has just caught up announces only a few of its changes. A peer
	// that is missing more than wantsPerRound of them starts a full sync.
	broadcastQueue = 32
	wantsPerRound  = 4
	// After its queue has overflowed, a unit makes extraPulls full syncs, one every pullRounds gossip rounds.
	extraPulls, pullRounds = 2, 10
	// pushFanOut is how many members get each urgent broadcast directly.
	pushFanOut = 3
)

// announce broadcasts an update that the store accepted, from this unit or from a peer.
func (p *Pool) announce(u relation.Update) {
	b := broadcast{writer: "about " + string(u.Unit)}
	if u.Unit == "" || len(u.Signed) >= inlineBytes || p.broadcasts.NumQueued() >= inlineQueue {
		b.message = encode(noticeMessage, offer{From: p.cfg.Unit, Digest: u.Digest})
	} else {
		b.message = append([]byte{recordMessage}, u.Signed...)
	}
	// Prune before queueing, because pruning could drop the new broadcast.
	if p.broadcasts.NumQueued() >= broadcastQueue {
		p.broadcasts.Prune(broadcastQueue - 1)
		waiting.Nudge(p.overflowed)
	}
	p.broadcasts.QueueBroadcast(b)
	if u.Unit == "" || u.Unit == p.cfg.Unit {
		p.markUrgent(b)
	}
}

// markUrgent has a broadcast sent directly as well. memberlist fills its packets with membership changes first,
// which in a pool of a thousand delays broadcasts for half a minute after a join.
func (p *Pool) markUrgent(b broadcast) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.urgent = append(slices.DeleteFunc(p.urgent, func(old broadcast) bool { return b.Invalidates(old) }), b)
	waiting.Nudge(p.hasUrgent)
}

// syncAfterBurst syncs with random peers after the broadcast queue has overflowed. The peers have dropped
// broadcasts too, and in a large pool the next periodic sync is far off.
func (p *Pool) syncAfterBurst(ctx context.Context) {
	for i := 0; i < extraPulls && waiting.Sleep(ctx, pullRounds*p.cfg.Timing.Gossip); i++ {
		for _, u := range p.others(1) {
			p.send(u, p.digest())
		}
	}
}

// others picks at most n of the other members.
func (p *Pool) others(n int) []ledger.Unit {
	return pickRandom(slices.DeleteFunc(p.names(), func(u ledger.Unit) bool { return u == p.cfg.Unit }), n)
}

// push collects urgent broadcasts for one gossip round, and sends each to a few members.
func (p *Pool) push(ctx context.Context) {
	if !waiting.Sleep(ctx, p.cfg.Timing.Gossip) {
		return
	}
	p.mu.Lock()
	urgent := p.urgent
	p.urgent = nil
	p.mu.Unlock()
	for _, b := range urgent {
		for _, u := range p.others(pushFanOut) {
			addr := p.addressOf(u)
			if !addr.IsValid() {
				continue
			}
			if err := p.list.SendBestEffort(node(u, addr), b.message); err != nil {
				p.cfg.Log.Debug("cannot send to a peer", "unit", u, "error", err)
			}
		}
	}
}

// broadcast is a queued message. A later one about the same writer replaces it.
type broadcast struct {
	writer  string
	message []byte
}

var _ memberlist.NamedBroadcast = broadcast{}

func (b broadcast) Name() string    { return b.writer }
func (b broadcast) Message() []byte { return b.message }
func (b broadcast) Finished()       {}

func (b broadcast) Invalidates(other memberlist.Broadcast) bool {
	named, ok := other.(memberlist.NamedBroadcast)
	return ok && named.Name() == b.writer
}
