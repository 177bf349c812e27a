package pki

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// selfSigned makes a credential that is its own authority.
func selfSigned(t *testing.T, name string) Credential {
	t.Helper()
	key, publicDER, err := NewKey()
	check(t, err)
	block, _ := pem.Decode([]byte(key))
	private, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	check(t, err)
	public, err := x509.ParsePKIXPublicKey(publicDER)
	check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	cert := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	return Credential{Key: key, Certificate: cert, CA: cert}
}

func TestParse(t *testing.T) {
	a, b := selfSigned(t, "a"), selfSigned(t, "b")
	for name, text := range map[string]string{"alone": a.Certificate, "in a chain": a.Certificate + b.Certificate, "after its key": a.Key + a.Certificate} {
		if cert, err := Parse(text); err != nil || cert.Subject.CommonName != "a" {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for name, text := range map[string]string{"empty": "", "a key": a.Key, "cut short": a.Certificate[:100]} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), "no certificate") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDue(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2030, 1, 1+n, 0, 0, 0, 0, time.UTC) }
	cert := &x509.Certificate{NotBefore: day(0), NotAfter: day(300)}
	for n, want := range map[int]bool{-1: false, 0: false, 199: false, 201: true, 400: true} {
		if got := RenewalDue(cert, day(n)); got != want {
			t.Errorf("day %d: got %v", n, got)
		}
	}
}

func TestTLSPresentsTheCredentialToAPIServersOnly(t *testing.T) {
	for name, c := range map[string]struct {
		serverName  string
		trusted, ok bool
	}{
		"an API server":     {ServerName, true, true},
		"another name":      {"worker-0", true, false},
		"another authority": {ServerName, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			serving, client := selfSigned(t, c.serverName), selfSigned(t, "admin")
			pair, err := tls.X509KeyPair([]byte(serving.Certificate), []byte(serving.Key))
			check(t, err)
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Caller", r.TLS.PeerCertificates[0].Subject.CommonName)
			}))
			server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
			server.Config.ErrorLog = log.New(io.Discard, "", 0)
			server.StartTLS()
			defer server.Close()
			if c.trusted {
				client.CA = serving.CA
			}
			config, err := client.TLS()
			check(t, err)
			resp, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config}}).Get(server.URL)
			if (err == nil) != c.ok {
				t.Fatalf("got %v", err)
			}
			if err == nil {
				defer resp.Body.Close()
				if got := resp.Header.Get("Caller"); got != "admin" {
					t.Errorf("the server saw %q", got)
				}
			}
		})
	}
}

func TestTLSRefusesADamagedCredential(t *testing.T) {
	a, b := selfSigned(t, "a"), selfSigned(t, "b")
	for fault, c := range map[string]Credential{
		"cannot read the CA certificate":     {Key: a.Key, Certificate: a.Certificate},
		"cannot read the client certificate": {Key: b.Key, Certificate: a.Certificate, CA: a.CA},
	} {
		if _, err := c.TLS(); err == nil || !strings.HasPrefix(err.Error(), fault) {
			t.Errorf("got %v; want %s", err, fault)
		}
	}
}
