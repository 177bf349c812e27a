package api

import (
	"context"
	"fmt"

	"coven/shared/pki"
	"coven/shared/relation"
)

// Signer has a key signed by the cluster's authority.
type Signer func(context.Context, CertificateRequest) (Certificate, error)

// Signer asks the masters of v.
func (c *Client) Signer(v relation.View) Signer {
	return func(ctx context.Context, r CertificateRequest) (Certificate, error) {
		return AskMasters(v, func(master Peer) (Certificate, error) {
			cert, err := c.Certificate(ctx, master, r)
			if err == nil && v.Founded() && !v.TrustsCA(cert.CA) {
				err = fmt.Errorf("%s has other certificate authorities than the ledger names", master.Unit)
			}
			return cert, err
		})
	}
}

// NewCredential makes a key, which never leaves the caller, and has it signed.
func (sign Signer) NewCredential(ctx context.Context, purpose Purpose) (pki.Credential, error) {
	return sign.Certify(ctx, CertificateRequest{Purpose: purpose})
}

// Certify is NewCredential for a request that says more than its purpose.
func (sign Signer) Certify(ctx context.Context, r CertificateRequest) (pki.Credential, error) {
	private, public, err := pki.NewKey()
	if err != nil {
		return pki.Credential{}, err
	}
	r.PublicKey = public
	cert, err := sign(ctx, r)
	if err != nil {
		return pki.Credential{}, err
	}
	return pki.Credential{Key: private, Certificate: cert.Certificate, CA: cert.CA}, nil
}
