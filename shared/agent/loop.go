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
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/version"
	"coven/shared/waiting"
)

const (
	passTimeout = 5 * time.Minute
	// A pass that stops short is retried after retryFirst, then ever more slowly.
	retryFirst = 150 * time.Millisecond
	// burstGap gathers a burst of records into one pass.
	burstGap = 50 * time.Millisecond
)

const (
	codeStrayUnit     health.Code = "stray-unit"
	codeAgentOutdated health.Code = "agent-outdated"
	codePhasesSkipped health.Code = "phases-skipped"
)

// SetupStep names the step in which the Pacer steers a pass.
const SetupStep = "setup"

// loop runs the phases, and publishes the outcome.
type loop struct {
	*Unit
	publisher
	steps []phase.Phase
	pacer Pacer
	alive *pulse
	// saved is what the disk has of the view.
	saved essentials
	// gossiped tells of a ledger or a peer's record, and seen is what the last pass acted on.
	gossiped chan struct{}
	seen     relation.View
}

func newLoop(u *Unit, role Role, alive *pulse) (*loop, error) {
	steps, err := phase.Select(role.Phases, "", u.Settings.SkipPhases)
	if err != nil {
		return nil, err
	}
	l := &loop{Unit: u, publisher: publisher{unit: u}, steps: steps, pacer: role.Pacer, alive: alive, gossiped: make(chan struct{}, 1)}
	u.Store.Listen(func(update relation.Update) {
		if update.Unit != u.Name {
			waiting.Nudge(l.gossiped)
		} else if update.Digest.Records[u.Name] > u.own().Counter {
			// Peers remember a record from before the agent started, which a new one must outrank.
			u.Wake()
		}
	})
	// The stored record tells of the last run, and may say "active".
	return l, l.publish(u.NewPass().Record, relation.Status{State: relation.Maintenance, Message: "starting"})
}

// NewPass reads the inputs. The pass follows the newest spec, unless it is steered.
func (u *Unit) NewPass() *phase.Pass {
	v := u.Store.View()
	self, _ := v.Grant(u.Name)
	p := &phase.Pass{View: v, Self: self, Record: v.Records[u.Name], Redact: u.Redactor.Text}
	p.Follow(v.Spec, ledger.SetupOf(v.Spec))
	p.Record.Unit, p.Record.Key, p.Record.Granted = u.Name, self.Key, self.Since
	p.Record.Applied.Agent = version.Version
	p.Record.Conditions, p.Record.Warnings = nil, nil
	for _, warning := range u.copies.warnings(v.Ledger) {
		p.Report(health.Warning(codeStrayUnit, "%s", warning))
	}
	if err := u.Store.Outdated(); err != nil {
		p.Report(health.Warning(codeAgentOutdated, "%v for this unit's agent too, with: %s", err, v.Command("refresh")))
	}
	return p
}

func (l *loop) run(ctx context.Context, self ledger.Grant) error {
	var last relation.Status
	var pause time.Duration
	for {
		l.alive.beat()
		if l.Grant().Address != self.Address {
			if err := l.saveLedger(); err != nil {
				return err
			}
			return errPlaceChanged
		}
		status := l.pass(ctx)
		switch {
		case status.State == relation.Active:
			pause = l.Settings.Interval
		case status.Phase != last.Phase || status.State != last.State:
			pause = retryFirst
		case status.State == relation.Waiting || status.State == relation.Maintenance:
			pause = min(pause+pause/16, l.Settings.Interval)
		default:
			pause = min(2*pause, l.Settings.Interval)
		}
		last = status
		if !l.rest(ctx, pause) {
			return ctx.Err()
		}
	}
}

// rest returns when there is cause for a pass, and reports false if ctx ends first.
func (l *loop) rest(ctx context.Context, pause time.Duration) bool {
	due := time.After(burstGap + pause)
	for waiting.Sleep(ctx, burstGap) {
		select {
		case <-ctx.Done():
		case <-l.wake:
			return true
		case <-due:
			return true
		case <-l.gossiped:
			if isNews(l.Name, l.seen, l.Store.View()) {
				return true
			}
		}
	}
	return false
}

func (l *loop) pass(daemon context.Context) relation.Status {
	ctx, cancel := context.WithTimeout(daemon, passTimeout)
	defer cancel()
	unlock, err := l.Lock(ctx)
	if err != nil {
		return relation.Status{State: relation.Error, Message: err.Error()}
	}
	defer unlock()
	defer l.drop()
	p := l.NewPass()
	l.seen = p.View
	if p.Self.Unit == "" {
		l.Wake()
		return relation.Status{State: relation.Terminated}
	}
	before := p.Record.Status
	p.Finished, p.Announce = l.Metrics.observe, l.announcer(p)
	steered := false
	steer := func(_ context.Context, p *phase.Pass) (err error) {
		if l.pacer != nil {
			err = l.pacer.SelectSetup(p)
			steered = err == nil
		}
		return err
	}
	early := max(0, slices.IndexFunc(l.steps, func(s phase.Phase) bool { return !s.BeforeSetup }))
	status := p.Run(ctx, slices.Concat(
		[]phase.Phase{{Name: "store", Run: l.store, NonBlocking: true}}, l.steps[:early], []phase.Phase{{Name: SetupStep, Run: steer}}, l.steps[early:],
	))
	l.stopped.Store(new(p.Stopped))
	if daemon.Err() != nil {
		return status
	}
	if steered {
		status = l.pacer.Evaluate(ctx, p)
	}
	if status.State == relation.Active {
		p.Record.Applied.Revision = p.View.Spec.Revision
	}
	if skipped := l.Settings.SkipPhases; len(skipped) > 0 {
		p.Report(health.Warning(codePhasesSkipped, "skips phase %s", strings.Join(skipped, ", ")).WithFix("see %s", settingsPath(l.Role)))
	}
	l.logStatus(before, status)
	l.report(p.Record, status)
	return status
}

// announcer logs, counts and publishes the changes of a pass.
func (l *loop) announcer(p *phase.Pass) func(step, what string) {
	before, lasting := p.Record.Status, slices.DeleteFunc(slices.Clone(l.last().Conditions), health.Condition.IsFault)
	return func(step, what string) {
		l.Log.Info(what, "phase", step)
		l.Metrics.changes.WithLabelValues(step).Inc()
		if slices.ContainsFunc(l.steps, func(s phase.Phase) bool { return s.Name == step && s.Quiet }) {
			return
		}
		// Retrying a failed step does not hide the failure.
		if before.Phase != step || before.State != relation.Error && before.State != relation.Blocked {
			record := p.Record
			record.Conditions = lasting
			l.progress(record, relation.Status{State: relation.Maintenance, Phase: step, Message: what})
		}
	}
}

// essentials is the part of a view that a machine's state depends on. A peer's
// status is not among them, and so costs no write.
type essentials struct {
	ledger  ledger.Version
	cni     []*relation.CNIBag
	control []*relation.ControlBag
	servers []netip.AddrPort
	// ceph is what a fence needs, also when the node is gone.
	ceph [][]netip.Addr
}

func essentialsOf(v relation.View) essentials {
	e := essentials{ledger: v.Version, servers: v.APIServers()}
	for _, g := range v.Grants {
		e.cni, e.control = append(e.cni, v.Records[g.Unit].CNI), append(e.control, v.Records[g.Unit].Control)
		e.ceph = append(e.ceph, v.CephAddresses(g))
	}
	return e
}

// store puts what the pass acts on on disk, so that a restart acts on no less,
// and keeps the agent's own unit in place.
func (l *loop) store(ctx context.Context, p *phase.Pass) error {
	if now := essentialsOf(p.View); !reflect.DeepEqual(now, l.saved) {
		if err := errors.Join(l.saveLedger(), l.savePeers()); err != nil {
			return err
		}
		l.saved = now
	}
	_, err := l.Install(ctx, p, l.service())
	return err
}

// logStatus logs a status that is news. Coming back to the same one after a
// repair is not: the repair has had its line.
func (l *loop) logStatus(before, now relation.Status) {
	if before.State == now.State && before.Phase == now.Phase && before.Message == clip(now.Message, maxMessage) {
		return
	}
	level := slog.LevelInfo
	if now.State == relation.Error || now.State == relation.Blocked {
		level = slog.LevelError
	}
	l.Log.Log(context.Background(), level, now.Message, "status", now.State, "phase", now.Phase)
}
