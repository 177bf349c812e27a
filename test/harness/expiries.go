package harness

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
)

// Expiries has the end of the certificate that each port serves, by UNIT:PORT.
type Expiries map[string]time.Time

// ExpiriesOf asks every TLS port of the units that other machines reach.
func ExpiriesOf(t *testing.T, m *Model, units ...string) Expiries {
	t.Helper()
	all := Expiries{}
	for _, unit := range units {
		ports, address := []string{"10250"}, m.Unit(t, unit).Address.String()
		if strings.HasPrefix(unit, "master") {
			ports = append(ports, "6443", "2379", "2380")
		}
		for _, port := range ports {
			cert, err := served(address + ":" + port)
			Must(t, err)
			all[unit+":"+port] = cert.NotAfter
		}
	}
	return all
}

// SleepPast returns once all the certificates have expired.
func (e Expiries) SleepPast() {
	time.Sleep(time.Until(slices.MaxFunc(slices.Collect(maps.Values(e)), time.Time.Compare)) + time.Second)
}

// AllRenewed wants each port to serve a valid certificate that ends later than its first.
func AllRenewed(t *testing.T, first, now Expiries) {
	t.Helper()
	for port, expiry := range now {
		if !expiry.After(first[port]) || time.Now().After(expiry) {
			t.Errorf("%s serves a certificate that expires at %s; its first did at %s", port, expiry, first[port])
		}
	}
}

// served returns the certificate that a port presents, whether or not it then wants one in return.
func served(address string) (cert *x509.Certificate, err error) {
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: 2 * time.Second}, "tcp", address, &tls.Config{
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { cert = s.PeerCertificates[0]; return nil },
	})
	if err == nil {
		_ = conn.Close()
	}
	if cert != nil {
		err = nil
	}
	return cert, err
}
