package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/version"
	"coven/shared/waiting"
)

const (
	passTimeout = 5 * time.Minute
	// A pass that ends early is retried after retryFirst, then ever more slowly.
	retryFirst = 150 * time.Millisecond
	// debounce gathers a burst of records into one pass.
	debounce = 50 * time.Millisecond
)

const (
	codeStrayUnit     health.Code = "stray-unit"
	codeAgentOutdated health.Code = "agent-outdated"
	codePhasesSkipped health.Code = "phases-skipped"
)

// SetupStep names the step in which the Pacer selects the setup that a pass renders.
const SetupStep = "setup"

// loop runs the phases, and publishes the outcome.
type loop struct {
	unit      *Unit
	publisher *publisher
	steps     []phase.Phase
	pacer     Pacer
	alive     *heartbeat
	// saved is the part of the view that was last written to disk.
	saved durableView
	// gossiped is signalled when a ledger or a peer's record arrives. seen is the view of the last pass.
	gossiped chan struct{}
	seen     relation.View
}

func newLoop(u *Unit, role Role, alive *heartbeat) (*loop, error) {
	steps, err := phase.Select(role.Phases, "", u.Settings.SkipPhases)
	if err != nil {
		return nil, err
	}
	l := &loop{unit: u, publisher: &publisher{unit: u}, steps: steps, pacer: role.Pacer, alive: alive, gossiped: make(chan struct{}, 1)}
	u.Replica.Store.Listen(func(update relation.Update) {
		if update.Unit != u.Name {
			waiting.Nudge(l.gossiped)
		} else if update.Digest.Records[u.Name] > u.own().Counter {
			// Peers remember a record from before the agent started, which a new one must outrank.
			u.Wake()
		}
	})
	// The stored record is from the agent's last run and may say "active", so it is replaced at once.
	return l, l.publisher.publish(u.NewPass().Record, relation.Status{State: relation.Maintenance, Message: "starting"})
}

// NewPass reads the inputs. The pass follows the newest spec, unless a Pacer selects an older one.
func (u *Unit) NewPass() *phase.Pass {
	v := u.Replica.View()
	self, _ := v.Grant(u.Name)
	p := &phase.Pass{View: v, Self: self, Record: v.Records[u.Name], Redact: u.Redactor.Text}
	p.FollowNewest()
	p.Record.Unit, p.Record.Key, p.Record.Granted = u.Name, self.Key, self.Since
	p.Record.Applied.Agent, p.Record.Applied.KnowsPolicies = version.Version, true
	_, previous := host.ReplacementPaths(u.Role.Agent())
	p.Record.Applied.OnTrial = host.Exists(previous)
	p.Record.Conditions, p.Record.Warnings = nil, nil
	for _, warning := range u.strays.warnings(v.Ledger) {
		p.Report(health.Warning(codeStrayUnit, "%s", warning))
	}
	if err := u.Replica.Store.Outdated(); err != nil {
		p.Report(health.Warning(codeAgentOutdated, "%v for this unit's agent too, with: %s", err, v.Command("refresh")))
	}
	return p
}

func (l *loop) run(ctx context.Context, self ledger.Grant) error {
	var last relation.Status
	var pause time.Duration
	for {
		l.alive.beat()
		if l.unit.Replica.Grant().Address != self.Address {
			if err := l.unit.Replica.saveLedger(); err != nil {
				return err
			}
			return errGrantChanged
		}
		status := l.pass(ctx)
		switch {
		case status.State == relation.Active:
			pause = l.unit.Settings.Interval
		case status.Phase != last.Phase || status.State != last.State:
			pause = retryFirst
		case status.State == relation.Waiting || status.State == relation.Maintenance:
			pause = min(pause+pause/16, l.unit.Settings.Interval)
		default:
			pause = min(2*pause, l.unit.Settings.Interval)
		}
		last = status
		if !l.sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// sleep returns when there is cause for a pass, and reports false if ctx ends first.
func (l *loop) sleep(ctx context.Context, pause time.Duration) bool {
	due := time.After(debounce + pause)
	for waiting.Sleep(ctx, debounce) {
		select {
		case <-ctx.Done():
		case <-l.unit.wake:
			return true
		case <-due:
			return true
		case <-l.gossiped:
			if needsPass(l.unit.Name, l.seen, l.unit.Replica.View()) {
				return true
			}
		}
	}
	return false
}

func (l *loop) pass(daemon context.Context) relation.Status {
	ctx, cancel := context.WithTimeout(daemon, passTimeout)
	defer cancel()
	unlock, err := l.unit.Lock(ctx)
	if err != nil {
		return relation.Status{State: relation.Error, Message: err.Error()}
	}
	defer unlock()
	defer l.publisher.drop()
	p := l.unit.NewPass()
	l.seen = p.View
	if p.Self.Unit == "" {
		l.unit.Wake()
		return relation.Status{State: relation.Terminated}
	}
	before := p.Record.Status
	p.Finished, p.Announce = l.unit.Metrics.observe, l.announcer(p)
	selected := false
	selectSetup := func(_ context.Context, p *phase.Pass) (err error) {
		if l.pacer != nil {
			err = l.pacer.SelectSetup(p)
			selected = err == nil
		}
		return err
	}
	setupAt := max(0, slices.IndexFunc(l.steps, func(s phase.Phase) bool { return !s.BeforeSetup }))
	status := p.Run(ctx, slices.Concat(
		[]phase.Phase{{Name: "store", Run: l.store, NonBlocking: true}}, l.steps[:setupAt], []phase.Phase{{Name: SetupStep, Run: selectSetup}}, l.steps[setupAt:],
	))
	l.unit.stopped.Store(new(p.Stopped))
	if daemon.Err() != nil {
		return status
	}
	if selected {
		status = l.pacer.Evaluate(ctx, p)
	}
	if status.State == relation.Active {
		p.Record.Applied.Revision = p.View.Spec.Revision
	}
	if skipped := l.unit.Settings.SkipPhases; len(skipped) > 0 {
		p.Report(health.Warning(codePhasesSkipped, "skips phase %s", strings.Join(skipped, ", ")).WithFix("see %s", settingsPath(l.unit.Role)))
	}
	l.logStatus(before, status)
	l.publisher.report(p.Record, status)
	return status
}

// announcer logs, counts and publishes the changes of a pass.
func (l *loop) announcer(p *phase.Pass) func(step, what string) {
	before, lasting := p.Record.Status, slices.DeleteFunc(slices.Clone(l.publisher.last().Conditions), health.Condition.IsFault)
	return func(step, what string) {
		l.unit.Log.Info(what, "phase", step)
		l.unit.Metrics.changes.WithLabelValues(step).Inc()
		if slices.ContainsFunc(l.steps, func(s phase.Phase) bool { return s.Name == step && s.Quiet }) {
			return
		}
		// Retrying a failed step does not hide the failure.
		if before.Phase != step || before.State != relation.Error && before.State != relation.Blocked {
			record := p.Record
			record.Conditions = lasting
			l.publisher.progress(record, relation.Status{State: relation.Maintenance, Phase: step, Message: what})
		}
	}
}

// durableView is the part of a view that a machine's state depends on. It omits the
// peers' statuses, so that a change of status causes no write.
type durableView struct {
	ledger  ledger.Version
	cni     []*relation.CNIBag
	control []*relation.ControlBag
	servers []netip.AddrPort
	// ceph has the nodes' addresses as Ceph sees them, which are needed to fence a node that is gone.
	ceph [][]netip.Addr
}

func durableViewOf(v relation.View) durableView {
	e := durableView{ledger: v.Version, servers: v.APIServers()}
	for _, g := range v.Grants {
		e.cni, e.control = append(e.cni, v.Records[g.Unit].CNI), append(e.control, v.Records[g.Unit].Control)
		e.ceph = append(e.ceph, v.CephAddresses(g))
	}
	return e
}

// store saves the pass's view, so that a restarted agent never acts on an older one.
// It also repairs the agent's own systemd unit.
func (l *loop) store(ctx context.Context, p *phase.Pass) error {
	if now := durableViewOf(p.View); !reflect.DeepEqual(now, l.saved) {
		if err := errors.Join(l.unit.Replica.saveLedger(), l.unit.Replica.savePeers()); err != nil {
			return err
		}
		l.saved = now
	}
	_, err := l.unit.Services.Install(ctx, p, l.unit.service())
	return err
}

// logStatus logs a status that differs from the one before the pass. A repair
// that ends in the same status has logged its own line.
func (l *loop) logStatus(before, now relation.Status) {
	if before.State == now.State && before.Phase == now.Phase && before.Message == clip(now.Message, maxMessage) {
		return
	}
	level := slog.LevelInfo
	if now.State == relation.Error || now.State == relation.Blocked {
		level = slog.LevelError
	}
	l.unit.Log.Log(context.Background(), level, now.Message, "status", now.State, "phase", now.Phase)
}

// needsPass reports whether the view has changed since seen in a way that could change what a pass does.
// Of a peer's status, phases read only a master's state. The rest is for
// people, and is most of what gossip carries while units come up.
func needsPass(self ledger.Unit, seen, now relation.View) bool {
	if seen.Version != now.Version {
		return true
	}
	for _, g := range now.Grants {
		was, is := seen.Records[g.Unit], now.Records[g.Unit]
		if g.Unit != self && was.Counter != is.Counter && !reflect.DeepEqual(actedOn(g, was), actedOn(g, is)) {
			return true
		}
	}
	return false
}

// actedOn clears the fields of a record that no phase reads.
func actedOn(g ledger.Grant, r relation.Record) relation.Record {
	state := r.Status.State
	r.Counter, r.Status, r.Conditions, r.Warnings = 0, relation.Status{}, nil, nil
	if g.Role == catalog.Master {
		r.Status.State = state
	}
	return r
}
