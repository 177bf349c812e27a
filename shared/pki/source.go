package pki

import (
	"crypto/tls"
	"crypto/x509"
)

// Source returns the credential that is in force. A client that lives long asks it for each
// connection, and so follows a rotation of the authority.
type Source func() (Credential, error)

// TLS is the configuration of a client of one server. It presents no certificate if the credential has no key.
func (s Source) TLS(server string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: server,
		InsecureSkipVerify: true, // VerifyConnection checks the chain and the name
		VerifyConnection: func(state tls.ConnectionState) error {
			c, err := s()
			if err != nil {
				return err
			}
			trust, err := AnonymousTLS(c.CA)
			if err != nil {
				return err
			}
			options := x509.VerifyOptions{DNSName: server, Roots: trust.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			_, err = state.PeerCertificates[0].Verify(options)
			return err
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			c, err := s()
			if err != nil || c.Key == "" {
				return new(tls.Certificate), err
			}
			pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
			return &pair, err
		},
	}
}
