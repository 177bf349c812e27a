package agent

import (
	"context"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
)

// StoredCredential is a credential in a unit's state folder.
type StoredCredential struct {
	pki.Credential
	// Series is the certificate series of the pass that requested it.
	Series string `json:"series"`
}

// Credentials stores and renews the unit's Kubernetes certificates.
type Credentials struct {
	dir     string
	isNode  bool
	metrics *Metrics
	wake    func()
}

// Get returns the stored credential for a purpose. It is zero if there is none.
func (c *Credentials) Get(purpose api.Purpose) pki.Credential {
	// Renew handles the error: it replaces a damaged file, and reports one of a newer format.
	stored, _ := host.Load[StoredCredential](c.path(purpose))
	return stored.Credential
}

func (c *Credentials) path(purpose api.Purpose) string {
	return filepath.Join(c.dir, string(purpose)+".json")
}

const (
	codeAuthorityExpires health.Code = "authority-expires"
	codeRenewalLate      health.Code = "renewal-late"
)

// Track registers a certificate that is in use, for the metrics and for renewal. It warns of one
// that is near expiry. All but the authorities are renewed together, so they share one warning.
func (c *Credentials) Track(p *phase.Pass, name string, cert *x509.Certificate) {
	if p.DryRun {
		return
	}
	c.metrics.Expires(name, cert.NotAfter)
	if !cert.IsCA {
		p.Certificates = append(p.Certificates, cert)
	}
	switch expiry := cert.NotAfter.UTC().Format(time.RFC3339); {
	case !pki.NearExpiry(cert, time.Now()):
	case cert.IsCA:
		p.Report(health.Warning(codeAuthorityExpires, "certificate authority %s expires at %s, and its renewal is late", name, expiry).WithFix("see what holds up the masters' rotation"))
	case !p.Record.Conditions.Has(codeRenewalLate):
		p.Report(health.Warning(codeRenewalLate, "certificate %s expires at %s, and its renewal is late", name, expiry).WithFix("see what holds up the rollout"))
	}
}

// seriesOf is the pass's series, which for a unit's own certificates also changes when a rotation reissues them.
func seriesOf(p *phase.Pass) string {
	if since := p.Keys().Reissued; since != (ledger.Version{}) {
		return fmt.Sprintf("%s/%d.%d", p.Series(), since.Epoch, since.Revision)
	}
	return p.Series()
}

// Renew returns the unit's credential for a purpose. It gets a new one when there
// is none that works, or when the pass is of another series. A node changes series only
// in its rollout turn, since that restarts the kubelet. Any other unit renews at two thirds
// of the certificate's life. While the old one still works, a failure is only a warning.
func (c *Credentials) Renew(ctx context.Context, p *phase.Pass, purpose api.Purpose, sign api.Signer) (pki.Credential, error) {
	stored, err := host.LoadCache[StoredCredential](c.path(purpose))
	if err != nil {
		return pki.Credential{}, phase.Blocked("%v", err)
	}
	old := stored.Credential
	cert, err := pki.Parse(old.Certificate)
	works := err == nil && time.Now().Before(cert.NotAfter) && !pki.Premature(cert, time.Now()) &&
		(purpose != api.KubeletServing || cert.VerifyHostname(p.Self.Address.String()) == nil)
	if works && stored.Series == seriesOf(p) && (c.isNode || !pki.RenewalDue(cert, time.Now())) {
		c.Track(p, string(purpose), cert)
		return old, nil
	}
	what := "store a new " + string(purpose) + " certificate"
	if p.DryRun {
		// The placeholders make the dry run see that the key and the certificate change.
		return pki.Credential{Key: "a new key", Certificate: "a new certificate", CA: old.CA}, p.Change(what, nil)
	}
	if works {
		// Masters that are out of reach must not hold up the repairs that follow.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2500*time.Millisecond)
		defer cancel()
	}
	fresh, err := sign.NewCredential(ctx, purpose)
	if signed, bad := pki.Parse(fresh.Certificate); bad == nil && (pki.Premature(signed, time.Now()) || pki.RenewalDue(signed, time.Now())) {
		return old, phase.Blocked("this machine's clock is far from the masters'; set the clocks")
	}
	switch {
	case err == nil:
		c.wake()
		return fresh, p.Change(what, func() error { return host.Save(c.path(purpose), StoredCredential{fresh, seriesOf(p)}) })
	case works && !p.Trial:
		c.metrics.Expires(string(purpose), cert.NotAfter)
		p.Warn("cannot renew the %s certificate, which expires on %s: %v", purpose, cert.NotAfter.Format(time.DateOnly), err)
		return old, nil
	}
	return old, phase.Waiting("waiting for a master to sign the %s certificate: %v", purpose, err)
}
