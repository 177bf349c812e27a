package leader

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

const (
	hearingEvery   = 2 * time.Second
	hearingTimeout = 2 * time.Second

	codeGossipLost health.Code = "gossip-lost"
)

// Hearing finds out whether this master's gossip is cut off. A leader in that state would keep its
// lease in etcd, and never learn that a node wants a turn. Silence alone proves nothing, since
// the other masters may be down, so it asks them by a direct call.
type Hearing struct {
	Unit *agent.Unit
	// better is the master that hears more units than this one, and could lead.
	better atomic.Pointer[ledger.Unit]
}

func (h *Hearing) watch(ctx context.Context) {
	for waiting.Sleep(ctx, hearingEvery) {
		h.better.Store(h.findBetter(ctx))
	}
}

func (h *Hearing) findBetter(ctx context.Context) *ledger.Unit {
	for _, g := range h.Unit.Replica.Ledger().Masters() {
		if g.Unit == h.Unit.Name || slices.Contains(h.Unit.Alive(), g.Unit) {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, hearingTimeout)
		other, err := h.Unit.Client.Hearing(asking, api.PeerOf(g))
		cancel()
		if err == nil && other.Fit && other.Units > len(h.Unit.Alive()) {
			return &g.Unit
		}
	}
	return nil
}

// Answer tells another master how many units this one hears, and whether it could lead.
func (h *Hearing) Answer(context.Context, agent.Caller, struct{}) (api.Hearing, error) {
	u := h.Unit
	fit := u.Replica.Grant().Alive() && u.Replica.Store.Outdated() == nil && controlPlaneWorks(u.Replica.View().Records[u.Name])
	return api.Hearing{Units: len(u.Alive()), Fit: fit}, nil
}

// Report is the phase that warns while this master is cut off.
func (h *Hearing) Report(_ context.Context, p *phase.Pass) error {
	if better := h.better.Load(); better != nil {
		p.Report(health.Warning(codeGossipLost, "this master does not hear the gossip of %s, and so does not lead", *better).
			WithFix("let port %d through, for TCP and UDP", p.Self.Gossip().Port()))
	}
	return nil
}
