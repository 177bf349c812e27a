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
	askEvery   = 2 * time.Second
	askTimeout = 2 * time.Second

	codeGossipLost health.Code = "gossip-lost"
)

// Connectivity finds out whether this master's gossip is cut off. A leader in that state would keep its
// lease in etcd, and never learn that a node wants a turn. Silence alone proves nothing, since
// the other masters may be down, so it asks them by a direct call.
type Connectivity struct {
	Unit *agent.Unit
	// better is the master that hears more units than this one, and could lead.
	better atomic.Pointer[ledger.Unit]
}

func (c *Connectivity) watch(ctx context.Context) {
	for waiting.Sleep(ctx, askEvery) {
		c.better.Store(c.findBetter(ctx))
	}
}

func (c *Connectivity) findBetter(ctx context.Context) *ledger.Unit {
	for _, g := range c.Unit.Replica.Ledger().Masters() {
		if g.Unit == c.Unit.Name || slices.Contains(c.Unit.Reachable(), g.Unit) {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		other, err := c.Unit.Client.Connectivity(asking, api.PeerOf(g))
		cancel()
		if err == nil && other.Fit && other.Units > len(c.Unit.Reachable()) {
			return &g.Unit
		}
	}
	return nil
}

// Answer tells another master how many units this one hears, and whether it could lead.
func (c *Connectivity) Answer(context.Context, agent.Caller, struct{}) (api.Connectivity, error) {
	u := c.Unit
	fit := u.Replica.Grant().Alive() && u.Replica.Store.Outdated() == nil && controlPlaneWorks(u.Replica.View().Records[u.Name])
	return api.Connectivity{Units: len(u.Reachable()), Fit: fit}, nil
}

// Report is the phase that warns while this master is cut off.
func (c *Connectivity) Report(_ context.Context, p *phase.Pass) error {
	if better := c.better.Load(); better != nil {
		p.Report(health.Warning(codeGossipLost, "this master does not hear the gossip of %s, and so does not lead", *better).
			WithFix("let port %d through, for TCP and UDP", p.Self.Gossip().Port()))
	}
	return nil
}
