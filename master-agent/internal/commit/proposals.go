package commit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"coven/master-agent/internal/extras"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/node"
)

// Proposals checks and commits the changes that operators and units ask for.
type Proposals struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
	Writer  *Writer
	Check   *Checker
	// CheckNewRanges asks the nodes, and so comes before the commit, which may be repeated.
	CheckNewRanges func(context.Context, ledger.Proposal) error
}

// Propose commits a proposal, and returns the ledger that holds it.
func (ps *Proposals) Propose(ctx context.Context, p ledger.Proposal) (ledger.Signed, error) {
	keys, err := ps.Secrets.Require()
	if err == nil {
		err = ps.CheckNewRanges(ctx, p)
	}
	if err == nil {
		err = ps.Unit.Vault.Put(p.Secrets)
	}
	if err != nil {
		return nil, err
	}
	signed, err := ps.Writer.Write(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
		next, err := applyOrHold(ps.Check.Manifests, l, ledger.KeySecrets(l, p, keys.SecretKey()))
		if err != nil {
			return l, api.Refuse(err)
		}
		if p.Depart != nil {
			err = ps.Check.Members(keys).CheckDepartures(ctx, next)
		}
		if next.Spec.Revision != l.Spec.Revision {
			next = ledger.ForgetLargeSecrets(next, ps.Unit.Vault.Size)
		}
		return next, cmp.Or(err, ps.Check.secrets(l, next), ps.Check.spec(ctx, l, next), ps.Check.manifests(l, next, nil))
	})
	if err != nil && !api.IsFinal(err) {
		return nil, fmt.Errorf("%s cannot commit the change: %w", ps.Unit.Name, err)
	}
	return signed, err
}

// FromOperator answers an operator's proposal.
func (ps *Proposals) FromOperator(ctx context.Context, _ agent.Caller, p ledger.Proposal) (ledger.Signed, error) {
	return ps.Propose(ctx, p)
}

// Depart starts the caller's own removal.
func (ps *Proposals) Depart(ctx context.Context, c agent.Caller, _ struct{}) (ledger.Signed, error) {
	return ps.Propose(ctx, ledger.Proposal{Depart: &ledger.Departure{Units: []ledger.Unit{c.Unit}}})
}

// Cleaned takes a removed unit's report that its machine holds no mount.
func (ps *Proposals) Cleaned(ctx context.Context, c agent.Caller, _ struct{}) (struct{}, error) {
	_, err := ps.Propose(ctx, ledger.Proposal{Clear: c.Removed})
	return struct{}{}, err
}

// applyOrHold carries out a proposal. Juju cannot ask the operator, so options
// from it that would lose something are held for the apply action.
func applyOrHold(library *extras.Library, l ledger.Ledger, p ledger.Proposal) (ledger.Ledger, error) {
	next, err := ledger.Apply(l, p)
	if err != nil || !l.Juju || p.Configure == nil {
		return next, err
	}
	change := changeTo(library, l, next, p.Secrets)
	if evictsPods(l, next, p.Configure.App) || len(change.OfOptions())+len(change.OfRelations()) > 0 {
		p.Hold = true
		return ledger.Apply(l, p)
	}
	return next, nil
}

// evictsPods reports whether an application's new options take pods off its nodes, by a taint or a drain.
func evictsPods(now, next ledger.Ledger, app string) bool {
	hasNodes := slices.ContainsFunc(now.Nodes(), func(g ledger.Grant) bool { return g.Unit.App() == app })
	return hasNodes && (newEvictingTaints(now.Spec, next.Spec, app) != nil || node.NeedsDrain(now.Spec.Kubelet(app).Config, next.Spec.Kubelet(app).Config))
}
