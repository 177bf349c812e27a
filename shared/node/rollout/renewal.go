package rollout

import (
	"context"
	"crypto/x509"
	"slices"

	"coven/shared/agent/phase"
	"coven/shared/ledger"
	"coven/shared/pki"
)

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

// withRenewal adds new certificates to a step, or returns a step that only renews them.
func (c *Pacer) withRenewal(ctx context.Context, p *phase.Pass, good Version, step *ledger.Step) *ledger.Step {
	renewing, s := ledger.Step{From: good.Setup, To: good.Setup}, good.Spec
	if step != nil {
		renewing, s = *step, p.View.Spec
	}
	renewing.To.Renewal++
	if j := &c.renewal; j.from != renewing.From || j.to != renewing.To {
		effects, err := c.Machine.Rehearse(ctx, s, renewing.To, nil)
		*j = rehearsal{from: renewing.From, to: renewing.To, effects: effects, err: err}
	}
	// If the rehearsal failed, the trial will tell why.
	if c.renewal.err == nil {
		renewing.Restarts = c.renewal.effects.Restarts
	}
	return &renewing
}
