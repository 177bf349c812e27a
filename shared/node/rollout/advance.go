package rollout

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/shared/spec"
)

// rehearsalRetryInterval is how soon a rehearsal that failed is repeated.
const rehearsalRetryInterval = 3 * time.Second

const codeHalted health.Code = "rollout-halted"

// rehearsal is the outcome of a dry run.
type rehearsal struct {
	from, to ledger.Setup
	effects  phase.Effects
	err      error
	at       time.Time
}

// advance moves a node that is not on trial towards the spec. It returns the step that
// needs a turn, if any, and why the node has not reached the spec.
func (c *Pacer) advance(ctx context.Context, p *phase.Pass, s *State) (*ledger.Step, error) {
	good, v := *s.Good, p.View
	to, waits := v.Next(p.Self, good.Setup)
	if turn, holds := v.Turn(p.Self.Unit); holds && turn.Since != s.Turn {
		return c.take(ctx, p, s, turn, to)
	}
	if !v.Spec.Controlled(p.Self.Unit.App()) || !p.Self.Alive() {
		return nil, nil
	}
	halt, halted := v.Halted()
	var step *ledger.Step
	var err error
	if to != good.Setup {
		var changes bool
		if step, changes, err = c.stepTo(ctx, p, good, to); err == nil && !changes {
			if err = c.Guard.Prepare(ctx, good.Setup, to); err == nil {
				s.Good, step = &Version{to, v.Spec}, nil
				_, waits = v.Next(p.Self, to)
			}
		}
		if err != nil || halted {
			step = nil
		}
	}
	step = c.withRenewal(ctx, p, s, step)
	switch follows := s.Good.Setup.Follows(ledger.SetupOf(v.Spec)); {
	case halted && halt.Unit == p.Self.Unit:
		err = health.Blocked(codeHalted, "%s", ledger.HaltAdvice(v.Ledger, halt))
	case err != nil:
	case halted && !follows:
		err = phase.Waiting("revision %d is halted at %s", halt.Revision, halt.Unit)
	case step != nil && !step.OnlyRenews():
		err = phase.Waiting("waiting for a turn for %s%s", describe(*step), after(v.Waits().Obstacle))
	case p.Staged != v.Spec.Payload && good.Setup.Payloads != ledger.SetupOf(v.Spec).Payloads:
		// The phase that stages it, or the one that stopped the pass before that, says why.
		err = phase.Waiting("waiting for payload %.12s", v.Spec.Payload)
	case !follows && waits == "":
		err = phase.Busy("moving to revision %d", v.Spec.Revision)
	case !follows:
		err = phase.Waiting("%s", waits)
	case p.Self.Role == catalog.Master && !v.Rollout.Addons.Equal(ledger.AddonsOf(v.Spec)):
		err = phase.Waiting("waiting for the add-ons%s", after(v.Waits().Addons))
	}
	return step, err
}

// after formats the leader's reason, if it has one, for the end of a message.
func after(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}

// rendersAlike reports whether two specs give an application's nodes the same inputs.
func rendersAlike(a, b spec.Spec, app string) bool {
	return !slices.ContainsFunc([]string{app, a.MasterApp(), b.MasterApp()}, func(name string) bool {
		return !a.Applications[name].Equal(b.Applications[name])
	})
}

// stepTo rehearses a move to the view's spec, and reports whether it changes the machine.
func (c *Pacer) stepTo(ctx context.Context, p *phase.Pass, good Version, to ledger.Setup) (_ *ledger.Step, changes bool, _ error) {
	if to.Payloads == good.Setup.Payloads && rendersAlike(good.Spec, p.View.Spec, p.Self.Unit.App()) {
		return nil, false, nil
	}
	j := &c.rehearsed
	if j.from != good.Setup || j.to != to || j.err != nil && c.Now().Sub(j.at) > rehearsalRetryInterval {
		effects, err := c.Machine.Rehearse(ctx, p.View.Spec, to, nil)
		*j = rehearsal{good.Setup, to, effects, err, c.Now()}
	}
	switch {
	case j.err == nil:
		return &ledger.Step{From: good.Setup, To: to, Restarts: j.effects.Restarts, Drain: j.effects.Drain}, j.effects.Changes > 0, nil
	case phase.StateOf(j.err) == relation.Waiting:
		return nil, true, j.err
	}
	return nil, true, phase.Blocked("cannot follow revision %d, and changed nothing: %v", to.Revision, j.err)
}

// take starts the trial of a turn, or gives the turn up if the spec has moved on.
func (c *Pacer) take(ctx context.Context, p *phase.Pass, s *State, turn ledger.Turn, next ledger.Setup) (*ledger.Step, error) {
	if turn.From != s.Good.Setup || !turn.OnlyRenews() && !turn.To.Follows(next) {
		s.Turn, s.Failure = turn.Since, ""
		return nil, phase.Busy("giving up a turn that is out of date")
	}
	if !turn.DrainBy.IsZero() {
		message := "being drained, since " + turn.Drain
		for _, drain := range p.View.Waits().Turns {
			if drain.Unit == turn.Unit {
				message += after(drain.Message)
			}
		}
		return &turn.Step, phase.Waiting("%s", message)
	}
	// An unhealthy node renews without a trial. It would fail one, and going back to the old certificates fixes nothing.
	// But a control plane that serves must be back before the next master's turn.
	ailing := turn.OnlyRenews() && p.Stopped.State != ""
	if ailing && !p.Results.ControlPlaneRuns {
		s.Good, s.Turn, s.Failure = &Version{turn.To, s.Good.Spec}, turn.Since, ""
		return nil, phase.Busy("renewing the certificates")
	}
	if err := c.Guard.Prepare(ctx, turn.From, turn.To); err != nil {
		s.Turn, s.Failure = turn.Since, clip(p.Redacted(err.Error()))
		return nil, err
	}
	trial := Version{turn.To, p.View.Spec}
	if turn.OnlyRenews() {
		trial.Spec = s.Good.Spec
	}
	s.Trial, s.Turn, s.Failure, s.Ailing, c.times = &trial, turn.Since, "", ailing, trialTimes{}
	c.Log.Info("take the turn for "+describe(turn.Step), "phase", Phase)
	return nil, phase.Busy("applying %s", describe(turn.Step))
}

func (c *Pacer) due(p *phase.Pass) bool {
	return slices.ContainsFunc(p.Certificates, func(cert *x509.Certificate) bool { return pki.RenewalDue(cert, c.Now()) })
}

// overdue reports whether the certificates must be renewed without a turn, so that a stuck rollout does
// not let them expire. Each master has its own threshold, so that masters do not restart together.
func (c *Pacer) overdue(p *phase.Pass) bool {
	place := max(0, slices.IndexFunc(p.View.Masters(), func(g ledger.Grant) bool { return g.Unit == p.Self.Unit }))
	return slices.ContainsFunc(p.Certificates, func(cert *x509.Certificate) bool {
		return pki.LifeUsed(cert, c.Now()) > 0.95+0.01*float64(place%5) || pki.Premature(cert, c.Now())
	})
}

// withRenewal adds the certificates that are due, and the next step of a rotation, to a step. With no
// step it returns one that has only those. Keys that change nothing on this node are taken at once.
func (c *Pacer) withRenewal(ctx context.Context, p *phase.Pass, s *State, step *ledger.Step) *ledger.Step {
	renewing, followed := ledger.Step{From: s.Good.Setup, To: s.Good.Setup}, s.Good.Spec
	if step != nil {
		renewing, followed = *step, p.View.Spec
	}
	due, before := c.due(p), renewing.To
	if renewing.To.Keys = p.View.Keys.Now.Step; due {
		renewing.To.Renewal++
	}
	if renewing.To == before {
		return step
	}
	j := &c.renewal
	if j.from != renewing.From || j.to != renewing.To || j.err != nil && c.Now().Sub(j.at) > rehearsalRetryInterval {
		effects, err := c.Machine.Rehearse(ctx, followed, renewing.To, nil)
		*j = rehearsal{renewing.From, renewing.To, effects, err, c.Now()}
	}
	switch {
	case j.err == nil && j.effects.Changes == 0 && step == nil && !due:
		s.Good = &Version{renewing.To, followed}
		return nil
	case j.err == nil:
		renewing.Restarts = j.effects.Restarts
	case !due:
		// A master may be about to fetch the keys. Without a rehearsal the leader could not tell what would restart.
		p.Warn("cannot take the next step of the rotation yet: %v", j.err)
		return step
	}
	// If the rehearsal of a renewal failed, the trial will tell why.
	return &renewing
}
