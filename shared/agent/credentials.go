package agent

import (
	"context"
	"crypto/x509"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/pki"
)

// StoredCredential is a credential in a unit's state folder.
type StoredCredential struct {
	pki.Credential
	// Series is that of the pass which asked for it.
	Series string `json:"series"`
}

// Credential returns the unit's stored credential; it is zero if there is none.
func (u *Unit) Credential(purpose api.Purpose) pki.Credential {
	// Renew replaces one that is damaged, and tells of one that is newer.
	c, _ := host.Load[StoredCredential](u.credentialPath(purpose))
	return c.Credential
}

func (u *Unit) credentialPath(purpose api.Purpose) string {
	return u.Path("credentials", string(purpose)+".json")
}

const (
	codeAuthorityExpires health.Code = "authority-expires"
	codeRenewalLate      health.Code = "renewal-late"
)

// Holds notes a certificate that is in use: for the metrics, for renewal, and for
// a warning. The first that is near expiry speaks for all that are renewed with it.
func (u *Unit) Holds(p *phase.Pass, name string, cert *x509.Certificate) {
	if p.DryRun {
		return
	}
	u.Metrics.Expires(name, cert.NotAfter)
	if !cert.IsCA {
		p.Certificates = append(p.Certificates, cert)
	}
	switch expiry := cert.NotAfter.UTC().Format(time.RFC3339); {
	case !pki.NearExpiry(cert, time.Now()):
	case cert.IsCA:
		p.Report(health.Warning(codeAuthorityExpires, "certificate authority %s expires at %s, and cannot be renewed", name, expiry).WithFix("move to a new cluster before then"))
	case !p.Record.Conditions.Has(codeRenewalLate):
		p.Report(health.Warning(codeRenewalLate, "certificate %s expires at %s, and its renewal is late", name, expiry).WithFix("see what holds up the rollout"))
	}
}

// Renew returns the unit's credential for a purpose. It gets a new one when there
// is none that works, or when the pass is of another series. A node's series moves
// on in its turn, since it restarts the kubelet; any other unit renews at two thirds
// of the life. While the old one still works, a failure is only a warning.
func (u *Unit) Renew(ctx context.Context, p *phase.Pass, purpose api.Purpose, sign api.Signer) (pki.Credential, error) {
	stored, err := host.LoadCache[StoredCredential](u.credentialPath(purpose))
	if err != nil {
		return pki.Credential{}, phase.Blocked("%v", err)
	}
	old := stored.Credential
	cert, err := pki.Parse(old.Certificate)
	works := err == nil && time.Now().Before(cert.NotAfter) && !pki.Premature(cert, time.Now()) &&
		(purpose != api.KubeletServing || cert.VerifyHostname(p.Self.Address.String()) == nil)
	if works && stored.Series == p.Series() && (u.Role.IsNode() || !pki.Due(cert, time.Now())) {
		u.Holds(p, string(purpose), cert)
		return old, nil
	}
	what := "store a new " + string(purpose) + " certificate"
	if p.DryRun {
		// It stands for one that differs in both parts.
		return pki.Credential{Key: "a new key", Certificate: "a new certificate", CA: old.CA}, p.Change(what, nil)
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
		return fresh, p.Change(what, func() error { return host.Save(u.credentialPath(purpose), StoredCredential{fresh, p.Series()}) })
	case works && !p.Trial:
		u.Metrics.Expires(string(purpose), cert.NotAfter)
		p.Warn("cannot renew the %s certificate, which expires on %s: %v", purpose, cert.NotAfter.Format(time.DateOnly), err)
		return old, nil
	}
	return old, phase.Waiting("waiting for a master to sign the %s certificate: %v", purpose, err)
}
