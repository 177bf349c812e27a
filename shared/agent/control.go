package agent

import (
	"context"
	"fmt"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/pki"
	"coven/shared/relation"
)

// Related blocks a unit whose application has no kube-control relation.
func Related(p *phase.Pass) error {
	if s, app := p.View.Spec, p.Self.Unit.App(); !s.Controlled(app) {
		fix := fmt.Sprintf("integrate %[2]s:%[1]s %[3]s:%[1]s", catalog.KubeControl, s.MasterApp(), app)
		return phase.Blocked("no %s relation; run: %s", catalog.KubeControl, p.View.Command(fix))
	}
	return nil
}

// Control returns what the masters publish on kube-control.
func Control(p *phase.Pass) (relation.ControlBag, error) {
	bags := []*relation.ControlBag{p.Record.Control}
	for _, g := range p.View.Masters() {
		bags = append(bags, p.View.Records[g.Unit].Control)
	}
	for _, bag := range bags {
		if bag != nil && host.Digest([]byte(bag.CA)) == p.View.Cluster.CAHash {
			return *bag, nil
		}
	}
	return relation.ControlBag{}, phase.Waiting("waiting for a master to publish the cluster on %s", catalog.KubeControl)
}

// Credential returns the unit's stored credential; it is zero if there is none.
func (u *Unit) Credential(purpose api.Purpose) pki.Credential {
	// A damaged one is as good as none: Renew gets another.
	c, _ := host.Load[pki.Credential](u.credentialPath(purpose))
	return c
}

func (u *Unit) credentialPath(purpose api.Purpose) string {
	return u.Path("credentials", string(purpose)+".json")
}

// Renew returns the unit's credential for a purpose. It gets a new one when
// there is none, or when the old is two thirds through its life or for another
// address. While the old one still works, a failure is only a warning.
func (u *Unit) Renew(ctx context.Context, p *phase.Pass, purpose api.Purpose, sign api.Signer) (pki.Credential, error) {
	old := u.Credential(purpose)
	cert, err := pki.Parse(old.Certificate)
	works := err == nil && time.Now().Before(cert.NotAfter) && !pki.Premature(cert, time.Now()) &&
		(purpose != api.KubeletServing || cert.VerifyHostname(p.Self.Address.String()) == nil)
	if works {
		u.Metrics.Expires(string(purpose), cert.NotAfter)
		if !pki.Due(cert, time.Now()) {
			return old, nil
		}
	}
	what := "store a new " + string(purpose) + " certificate"
	if p.DryRun {
		return old, p.Change(what, nil)
	}
	if works {
		// Masters that are out of reach must not hold up the repairs that follow.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2500*time.Millisecond)
		defer cancel()
	}
	fresh, err := sign.NewCredential(ctx, purpose)
	if signed, bad := pki.Parse(fresh.Certificate); bad == nil && (pki.Premature(signed, time.Now()) || pki.Due(signed, time.Now())) {
		return old, phase.Blocked("this machine's clock is far from the masters'; set the clocks")
	}
	switch {
	case err == nil:
		u.Wake()
		return fresh, p.Change(what, func() error { return host.Save(u.credentialPath(purpose), fresh) })
	case works:
		p.Warn("cannot renew the %s certificate, which expires on %s: %v", purpose, cert.NotAfter.Format(time.DateOnly), err)
		return old, nil
	}
	return old, phase.Waiting("waiting for a master to sign the %s certificate: %v", purpose, err)
}
