package unit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// errorGrace is how long an agent may retry a step before the unit shows as blocked.
// A charm cannot set Juju's own error state.
const errorGrace = time.Minute

// statusReport words the status of a unit that has joined. Each method returns nil if all is well.
type statusReport struct {
	unit      ledger.Unit
	master    bool
	relations relations
	// refusals are those that this master made in this hook.
	refusals refusals
	rerun    *rerun
}

// blockedFirst returns the first blocked status, or else the first of any, so that a wait never hides what needs a person.
func blockedFirst(troubles ...error) error {
	if i := slices.IndexFunc(troubles, func(err error) bool { return err != nil && phase.StateOf(err) == relation.Blocked }); i >= 0 {
		return troubles[i]
	}
	return cmp.Or(troubles...)
}

// ofOptions reports options that Juju has and the spec does not.
func (t statusReport) ofOptions(ctx context.Context, p *phase.Pass, s snapshot, wanted ledger.Configuration) error {
	// A master's agent reports the held options itself.
	if _, held := s.view.Held[wanted.App]; held && !t.master {
		p.Warn("new options wait for the %s action of %s", catalog.ActApply, s.view.Spec.MasterApp())
	}
	next, err := s.apply(ledger.Proposal{Configure: &wanted})
	if err != nil {
		return phase.Blocked("%s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	if next.Version == s.view.Version || t.relations.home == "" || !s.view.Founded() {
		return nil
	}
	// No event tells a worker that the cluster has taken its options.
	t.rerun.request()
	return cmp.Or(t.refused(ctx, requestID(wanted)), phase.Waiting("waiting for the masters to commit the options"))
}

// refused returns a blocked status if this master or another has refused a request.
func (t statusReport) refused(ctx context.Context, id string) error {
	if reason := t.refusals[id]; reason != "" {
		return phase.Blocked("%s", reason)
	}
	if t.relations.home == "" {
		return nil
	}
	return t.relations.refused(ctx, id)
}

// ofAgent translates the agent's own status.
func (t statusReport) ofAgent(p *phase.Pass, s snapshot) error {
	if g, _ := s.view.Grant(t.unit); !g.Alive() {
		t.rerun.request()
		return phase.Busy("leaving: %s", s.view.Departure(g.Unit, s.lost))
	}
	switch own := s.view.Records[t.unit].Status; {
	case own.State == relation.Active:
		p.Message = own.Message
		return nil
	case own.State == relation.Waiting:
		return phase.Waiting("%s", own.Message)
	case own.State == relation.Blocked:
		return phase.Blocked("%s", own.Message)
	case own.State == relation.Error && time.Since(own.Since) > errorGrace:
		return phase.Blocked("%s keeps failing: %s", own.Phase, own.Message)
	case own.State == relation.Error:
		return errors.New(own.Message)
	default:
		return phase.Busy("%s", own.Message)
	}
}

// ofPayload reports a resource that differs from the cluster's payload.
func (t statusReport) ofPayload(ctx context.Context, p *phase.Pass, s snapshot, r resource) error {
	if r.id == "" || r.id == s.view.Spec.Payload {
		return nil
	}
	// No event tells a worker whether the masters have taken the payload.
	t.rerun.request()
	app, masters := t.unit.App(), s.view.Spec.MasterApp()
	switch {
	case !t.master && !hasPayload(s.view.Spec.Payload):
		return phase.Blocked("the cluster moves to payload %.12s, and %s has %.12s; attach the one that %s has, with: %s", s.view.Spec.Payload, app, r.id, masters, attachCommand(app))
	case r.fault != nil:
		return phase.Blocked("%s: %v; to keep the cluster's, run: %s", otherPayload(r.id, s.view.Spec.Payload), r.fault, attachCommand(app))
	case r.id == s.view.HeldPayload && t.master:
		return nil
	case r.id == s.view.HeldPayload:
		p.Warn("payload %.12s waits for the %s action of %s", r.id, catalog.ActApply, masters)
		return nil
	}
	if err := t.refused(ctx, r.id); err != nil {
		return err
	}
	if t.master {
		return phase.Waiting("waiting for the leader to start the upgrade to payload %.12s", r.id)
	}
	return phase.Waiting("%s; waiting for %s to get it too, with: %s", otherPayload(r.id, s.view.Spec.Payload), masters, attachCommand(masters))
}
