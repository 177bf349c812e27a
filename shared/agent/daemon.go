package agent

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/gossip"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

// errGrantChanged stops the daemon from serving at an address that is no longer granted to it.
var errGrantChanged = errors.New("the unit's grant was moved or revoked")

// notify tells systemd. Outside systemd there is nobody to tell.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }

// heartbeat holds the last time that the agent showed that it is not stuck.
type heartbeat struct{ last atomic.Pointer[time.Time] }

func (p *heartbeat) beat() { p.last.Store(new(time.Now())) }

// feedWatchdog lets systemd restart the agent if a pass overruns its deadline.
func (p *heartbeat) feedWatchdog(ctx context.Context, idle time.Duration) {
	interval, err := daemon.SdWatchdogEnabled(false)
	if err != nil || interval == 0 {
		return
	}
	for waiting.Sleep(ctx, interval/3) {
		if time.Since(*p.last.Load()) < idle+passTimeout+interval {
			notify(daemon.SdNotifyWatchdog)
		}
	}
}

func (p *program) daemon(ctx context.Context) error {
	u := p.unit
	unread := u.load()
	if unread != nil && !errors.Is(unread, errLedgerLost) {
		return unread
	}
	var alive heartbeat
	alive.beat()
	work, stop := context.WithCancel(ctx)
	var g errgroup.Group
	g.Go(func() error { alive.feedWatchdog(work, u.Settings.Interval); return nil })
	g.Go(func() error {
		defer stop()
		if unread != nil {
			if err := p.refetchLedger(work, unread, &alive); err != nil {
				return err
			}
		}
		err := u.awaitAddress(work, &alive)
		if err == nil {
			err = p.serve(work, &alive)
		}
		if ctx.Err() == nil && u.Replica.Ledger().IsRevoked(u.Name) {
			return p.retire(work)
		}
		return err
	})
	if err := g.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// serve runs gossip, the API, the metrics and the loop of passes, until one of them fails.
func (p *program) serve(ctx context.Context, alive *heartbeat) error {
	u := p.unit
	self := u.Replica.Grant()
	pool, err := gossip.Listen(gossip.Config{
		Unit: u.Name, Bind: self.Gossip(), Key: u.firstGossipKey(), Store: u.Replica.Store, Log: u.Log,
		Locate: ledger.Grant.Gossip, Timing: gossip.DefaultTiming(),
	})
	if err != nil {
		return err
	}
	u.Reachable = pool.Reachable
	keys := keyring{u, pool}
	role := p.role
	role.Phases = append([]phase.Phase{{Name: KeysStep, Run: keys.follow, NonBlocking: true, BeforeSetup: true}}, role.Phases...)
	l, err := newLoop(u, role, alive)
	g, ctx := errgroup.WithContext(ctx)
	u.Jobs.daemon = ctx
	defer u.Jobs.running.Wait()
	g.Go(func() error { return pool.Run(ctx) })
	g.Go(func() error {
		if err != nil {
			return err
		}
		s := newServer(u, p.role, pool)
		g.Go(func() error { return s.serve(ctx, self.API()) })
		g.Go(func() error { return s.serveRoot(ctx, api.SocketPath(u.Role)) })
		g.Go(func() error { return u.serveMetrics(ctx, self, pool) })
		g.Go(func() error { u.repairState(ctx); return nil })
		g.Go(func() error { keys.askWhileCutOff(ctx); return nil })
		if p.role.Background != nil {
			g.Go(func() error { p.role.Background(ctx); return nil })
		}
		notify(daemon.SdNotifyReady)
		return l.run(ctx, self)
	})
	return g.Wait()
}

// retire cleans the machine of a removed unit and stops its agent. The unit may learn of its removal long after it.
func (p *program) retire(ctx context.Context) error {
	u := p.unit
	notify(daemon.SdNotifyReady)
	notify(fmt.Sprintf("STATUS=%s: the unit was removed; cleaning the machine", relation.Terminated))
	u.Log.Warn("this unit was removed from its model; cleaning the machine", "unit", u.Name)
	if err := u.Replica.saveLedger(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	if err := p.leave(ctx, func(phase, what string) { u.Log.Info(what, "phase", phase) }); err != nil {
		return err
	}
	return u.Services.Systemd.Stop(ctx, u.Role.Service())
}
