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
	// A packet holds one record, or a dozen notices. So with inlineQueue broadcasts
	// waiting, a small record too goes as a notice.
	inlineQueue = 2
	// broadcastQueue keeps a unit that has caught up from repeating it all. A peer that lacks
	// over wantsPerRound of the rest asks for everything.
	broadcastQueue = 32
	wantsPerRound  = 4
	// After a burst that overflowed its queue, a unit makes extraPulls, one every pullRounds rounds.
	extraPulls, pullRounds = 2, 10
	// pushFanOut is how many members are sent urgent news directly.
	pushFanOut = 3
)

// announce passes on what the store took, from whatever source.
func (p *Pool) announce(u relation.Update) {
	b := broadcast{writer: "about " + string(u.Unit)}
	if u.Unit == "" || len(u.Signed) >= inlineBytes || p.broadcasts.NumQueued() >= inlineQueue {
		b.message = encode(noticeMessage, offer{From: p.cfg.Unit, Digest: u.Digest})
	} else {
		b.message = append([]byte{recordMessage}, u.Signed...)
	}
	// Room is made first, since pruning could pick the newcomer.
	if p.broadcasts.NumQueued() >= broadcastQueue {
		p.broadcasts.Prune(broadcastQueue - 1)
		waiting.Nudge(p.overflowed)
	}
	p.broadcasts.QueueBroadcast(b)
	if u.Unit == "" || u.Unit == p.cfg.Unit {
		p.hurry(b)
	}
}

// hurry has a broadcast pushed as well. memberlist fills its packets with news of
// members first, and has half a minute of that after joining a pool of a thousand.
func (p *Pool) hurry(b broadcast) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.urgent = append(slices.DeleteFunc(p.urgent, func(old broadcast) bool { return b.Invalidates(old) }), b)
	waiting.Nudge(p.stirred)
}

// pull asks for what a burst may have left out: the unit's peers dropped broadcasts
// too, and in a large pool the next exchange of digests is long in coming.
func (p *Pool) pull(ctx context.Context) {
	for i := 0; i < extraPulls && waiting.Sleep(ctx, pullRounds*p.cfg.Timing.Gossip); i++ {
		for _, u := range p.others(1) {
			p.send(u, p.digest())
		}
	}
}

// others picks at most n of the other members.
func (p *Pool) others(n int) []ledger.Unit {
	return some(slices.DeleteFunc(p.names(), func(u ledger.Unit) bool { return u == p.cfg.Unit }), n)
}

// push gathers what is urgent for one round, and sends it to a few members.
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
			addr := p.peer(u).addr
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
