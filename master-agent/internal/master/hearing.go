package master

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

const (
	hearingEvery   = 2 * time.Second
	hearingTimeout = 2 * time.Second

	codeGossipLost health.Code = "gossip-lost"
)

// hearing finds out whether this master's gossip is cut off. A leader in that state keeps
// its lease in etcd, yet never learns that a node wants a turn. Silence alone shows
// nothing, since the others may be down; so it asks them by a direct call.
type hearing struct {
	unit *agent.Unit
	// better is the master that hears more units than this one, and could lead.
	better atomic.Pointer[ledger.Unit]
}

func (h *hearing) watch(ctx context.Context) {
	for waiting.Sleep(ctx, hearingEvery) {
		h.better.Store(h.findBetter(ctx))
	}
}

func (h *hearing) findBetter(ctx context.Context) *ledger.Unit {
	for _, g := range h.unit.Store.Ledger().Masters() {
		if g.Unit == h.unit.Name || slices.Contains(h.unit.Alive(), g.Unit) {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, hearingTimeout)
		other, err := h.unit.Client.Hearing(asking, api.PeerOf(g))
		cancel()
		if err == nil && other.Fit && other.Units > len(h.unit.Alive()) {
			return &g.Unit
		}
	}
	return nil
}

func (h *hearing) route() agent.Route {
	return agent.Route{
		Pattern: "GET " + api.HearingPath,
		Allow:   func(c agent.Caller) bool { return c.Role == catalog.Master },
		Handle: agent.JSON(func(context.Context, agent.Caller, struct{}) (api.Hearing, error) {
			fit := h.unit.Grant().Alive() && h.unit.Store.Outdated() == nil && controlPlaneWorks(h.unit.Store.View().Records[h.unit.Name])
			return api.Hearing{Units: len(h.unit.Alive()), Fit: fit}, nil
		}),
	}
}

func (h *hearing) report(_ context.Context, p *phase.Pass) error {
	if better := h.better.Load(); better != nil {
		p.Report(health.Warning(codeGossipLost, "this master does not hear the gossip of %s, and so does not lead", *better).
			WithFix("let port %d through, for TCP and UDP", p.Self.Gossip().Port()))
	}
	return nil
}
