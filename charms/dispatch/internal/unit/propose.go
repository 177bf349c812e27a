package unit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// proposer is a master's part in a hook: it proposes what Juju has and the ledger lacks,
// and answers the applicants. Every master that has joined runs it, since Juju's leader may not have joined.
type proposer struct {
	juju     *hook.Context
	agent    agentClient
	payloads payloads
	options  options
	rerun    *rerun

	// refusals are those of this hook, which Juju has not published yet.
	refusals refusals
}

func (m *proposer) run(ctx context.Context, p *phase.Pass, s *snapshot, rel relations, attached resource) error {
	// A master that could not read a relation would take it for removed.
	if !s.view.Founded() || !s.votes(m.juju.Unit) || rel.incomplete {
		return nil
	}
	// Read the goal again, or a unit that was admitted since the hook began would look removed.
	goal, err := m.juju.Goal(ctx)
	if err != nil || !goal.Own[m.juju.Unit] {
		return err
	}
	model, err := readJujuModel(ctx, goal, rel, *s)
	if err != nil {
		return err
	}
	m.refusals = refusals{}
	var failure error
	consider := func(r request) {
		next, err := s.apply(r.Proposal)
		if err = errors.Join(r.fault, err); err != nil {
			m.refusals.note(r.id, err)
		} else if next.Version != s.view.Version && failure == nil && (!r.reversible || model.mayConfigure(*s, m.juju.Unit)) {
			failure = m.submit(ctx, p, s, r)
		}
	}
	for _, r := range model.requests(*s) {
		consider(r)
	}
	// If Juju has hold-changes on and the spec does not yet, wait: the hold is meant for the payload too.
	if attached.id != "" && (s.view.Spec.HoldsChanges() || m.options.wanted.Options[catalog.OptHoldChanges] == "false") {
		consider(attached.request(*s))
	}
	// Once a unit has left the relation, no event says that it is gone.
	if model.hasDepartingUnit(*s) {
		m.rerun.request()
	}
	// The ID of the masters' options is a digest of their secrets too, and is not for other applications.
	forOthers := maps.Clone(m.refusals)
	if own := model.apps[0]; own.offer.Application != nil {
		delete(forOthers, requestID(ledger.Configuration{App: own.name, Application: *own.offer.Application}))
	}
	failure = errors.Join(failure, m.answer(ctx, model.apps[0], *s, m.refusals))
	for _, app := range model.apps[1:] {
		failure = errors.Join(failure, m.answer(ctx, app, *s, forOthers))
	}
	return failure
}

// submit proposes a request. A refusal is no failure: the other requests go on.
func (m *proposer) submit(ctx context.Context, p *phase.Pass, s *snapshot, r request) error {
	if r.Upgrade != "" {
		if err := m.payloads.confirm(ctx); err != nil {
			return err
		}
	}
	if r.Configure != nil {
		// Sets of extra manifests are large, and the masters have those that stay as they are.
		r.Secrets = maps.Clone(m.options.secrets)
		maps.DeleteFunc(r.Secrets, func(ref spec.SecretRef, _ string) bool { return s.view.Spec.Manifests().Has(s.secretKey.Keyed(ref)) })
	}
	err := p.Change(r.what, func() error { return m.agent.propose(ctx, s, r.Proposal) })
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("cannot %s: %w", r.what, err); !api.IsFinal(err) {
		return err
	}
	m.rerun.request()
	if m.refusals.note(r.id, err); r.id == "" {
		p.Warn("%v", err)
	}
	return nil
}

// answer publishes the ledger only while a unit waits for its grant, or may be cut off by a restore that
// made new keys. Each new value costs every unit on the relation a hook.
func (m *proposer) answer(ctx context.Context, app application, s snapshot, refused refusals) error {
	bag := app.relation.Of(m.juju.Unit)
	wanted := slices.ContainsFunc(app.applicants, func(a publishedApplicant) bool { g, granted := s.view.Grant(a.Unit); return granted && g.Key == a.Key })
	if !wanted && s.view.MayHaveCutOff() {
		signed, err := skipUnreadable(ledgerKey.Get(ctx, bag))
		if err != nil {
			return err
		}
		// One that does not open is of no epoch.
		published, _ := ledger.Open(*m.agent.modelKey, signed)
		wanted = published.Version.Epoch != s.view.Version.Epoch
	}
	if wanted {
		if err := ledgerKey.Set(ctx, bag, s.signed); err != nil {
			return err
		}
	}
	return refusalsKey.Set(ctx, bag, refused)
}

func readJujuModel(ctx context.Context, goal hook.Goal, rel relations, s snapshot) (jujuModel, error) {
	model := jujuModel{units: maps.Clone(goal.Own)}
	maps.Copy(model.units, goal.Related)
	maps.Copy(model.units, goal.Ceph)
	for _, r := range rel.all() {
		app := application{relation: r, name: rel.masters}
		var err error
		if r != rel.home {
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
				app.applicants = append(app.applicants, publishedApplicant{a, member})
			}
		}
		model.apps = append(model.apps, app)
	}
	return model, nil
}
