package unit

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// serve proposes what Juju has and the ledger lacks, and answers the applicants.
// Every master that has joined does it, since Juju's leader may be one that has not.
func (u *unit) serve(ctx context.Context, p *phase.Pass, s *sight, attached resource) error {
	// Without all of its relations in sight, a master would take one for removed.
	if !s.Founded() || !s.votes(u.juju.Unit) || u.partial {
		return nil
	}
	// A unit that was admitted since the goal was read would pass for removed.
	var err error
	if u.goal, err = u.juju.Goal(ctx); err != nil || !u.goal.Own[u.juju.Unit] {
		return err
	}
	model, err := u.survey(ctx, *s)
	if err != nil {
		return err
	}
	u.refusals = refusals{}
	var failure error
	consider := func(r request) {
		next, err := s.Apply(r.Proposal)
		if err = errors.Join(r.fault, err); err != nil {
			u.refusals.note(r.ticket, err)
		} else if next.Version != s.Version && failure == nil && (!r.reversible || model.steward(*s, u.juju.Unit)) {
			failure = u.submit(ctx, p, s, r)
		}
	}
	for _, r := range model.requests(*s) {
		consider(r)
	}
	// A hold that the spec has yet to get is meant for the payload too.
	if attached.id != "" && (s.Spec.HoldsChanges() || u.wanted.Options[catalog.OptHoldChanges] == "false") {
		consider(attached.request(*s))
	}
	// Nothing tells of a unit's end, once it has left the relation.
	u.unfinished = u.unfinished || model.awaitsAnEnd(*s)
	// The ticket of the masters' options is a digest of their secrets too, and is not for other applications.
	forOthers := maps.Clone(u.refusals)
	if own := model.apps[0]; own.offer.Application != nil {
		delete(forOthers, ticket(ledger.Configuration{App: own.name, Application: *own.offer.Application}))
	}
	failure = errors.Join(failure, u.answer(ctx, model.apps[0], *s, u.refusals))
	for _, app := range model.apps[1:] {
		failure = errors.Join(failure, u.answer(ctx, app, *s, forOthers))
	}
	return failure
}

// submit proposes a request. A refusal is no failure: the other requests go on.
func (u *unit) submit(ctx context.Context, p *phase.Pass, s *sight, r request) error {
	if r.Upgrade != "" {
		if err := u.confirmResource(ctx); err != nil {
			return err
		}
	}
	err := p.Change(r.what, func() error { return u.propose(ctx, s, r.Proposal) })
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("cannot %s: %w", r.what, err); !api.IsFinal(err) {
		return err
	}
	u.unfinished = true
	if u.refusals.note(r.ticket, err); r.ticket == "" {
		p.Warn("%v", err)
	}
	return nil
}

func (u *unit) propose(ctx context.Context, s *sight, proposal ledger.Proposal) error {
	if proposal.Configure != nil {
		proposal.Secrets = u.secrets
	}
	signed, err := u.client.Propose(ctx, u.agent, proposal)
	if err != nil {
		return err
	}
	l, err := ledger.Open(u.state.ModelKey, signed)
	if err == nil {
		s.Ledger, s.signed = l, signed
	}
	return err
}

// answer publishes the ledger only while a unit waits for its grant: each new
// value costs every unit on the relation a hook.
func (u *unit) answer(ctx context.Context, app application, s sight, refused refusals) error {
	bag := app.relation.Of(u.juju.Unit)
	for _, a := range app.applicants {
		if g, granted := s.Grant(a.Unit); granted && g.Key == a.Key {
			if err := ledgerKey.Set(ctx, bag, s.signed); err != nil {
				return err
			}
			break
		}
	}
	return refusalsKey.Set(ctx, bag, refused)
}

func (u *unit) survey(ctx context.Context, s sight) (survey, error) {
	model := survey{units: maps.Clone(u.goal.Own)}
	maps.Copy(model.units, u.goal.Related)
	maps.Copy(model.units, u.goal.Ceph)
	for _, r := range append([]hook.Relation{u.home}, u.control...) {
		app := application{relation: r, name: u.masters}
		var err error
		if r != u.home {
			if app.name, err = r.App(ctx); err != nil {
				return model, err
			}
		}
		if app.offer, err = skipUnreadable(offerKey.Get(ctx, r.OfApp(app.name))); err != nil {
			return model, err
		}
		if app.members, err = r.Units(ctx); err != nil {
			return model, err
		}
		for _, member := range app.members {
			// A unit that gossips has nothing more to ask.
			if !s.lost(member) {
				continue
			}
			a, err := skipUnreadable(applicantKey.Get(ctx, r.Of(member)))
			if err != nil {
				return model, err
			}
			if a.Key != (ledger.Key{}) {
				app.applicants = append(app.applicants, heard{a, member})
			}
		}
		model.apps = append(model.apps, app)
	}
	return model, nil
}

// skipUnreadable keeps one unit's bad value from holding up all the others.
func skipUnreadable[T any](v T, err error) (T, error) {
	if _, bad := errors.AsType[*hook.UnreadableError](err); bad {
		var none T
		return none, nil
	}
	return v, err
}
