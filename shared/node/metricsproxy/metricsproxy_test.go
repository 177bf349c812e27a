package metricsproxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"coven/shared/catalog"
	"coven/shared/monitoring"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/test/sample"
)

// newAuthority returns a function that certifies a name, as a client and as a server on loopback.
func newAuthority(t *testing.T) func(name string) pki.Credential {
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	sample.Check(t, err)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	sign := func(template *x509.Certificate, key any) string {
		der, err := x509.CreateCertificate(rand.Reader, template, ca, key, caKey)
		sample.Check(t, err)
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	root := sign(ca, caKey.Public())
	return func(name string) pki.Credential {
		private, der, err := pki.NewKey()
		sample.Check(t, err)
		public, err := x509.ParsePKIXPublicKey(der)
		sample.Check(t, err)
		leaf := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: ca.NotAfter, DNSNames: []string{pki.ServerName}}
		return pki.Credential{Key: private, Certificate: sign(leaf, public), CA: root}
	}
}

// rig is a proxy for the reader "a", before an etcd that repeats each request, and a kube-proxy that is down.
type rig struct {
	t       *testing.T
	url     string
	certify func(name string) pki.Credential
	readers atomic.Pointer[string]
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, certify: newAuthority(t)}
	r.readers.Store(new("a"))
	etcd := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.TLS.PeerCertificates[0].Subject.CommonName, " ", req.Method, " ", req.URL, " ", req.Header)
	}))
	etcd.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	etcd.StartTLS()
	t.Cleanup(etcd.Close)
	down := httptest.NewServer(nil)
	own, err := r.certify("agent").TLS()
	sample.Check(t, err)

	l, serving := sample.Ledger(t), r.certify("node")
	x := &Proxy{
		Serving: func() (pki.Credential, error) { return serving, nil }, ListsTargets: true,
		Sources: []Source{
			{Job: monitoring.Etcd, Address: etcd.Listener.Addr().String(), Certificate: func() (*tls.Certificate, error) { return &own.Certificates[0], nil }},
			{Job: monitoring.KubeProxy, Address: down.Listener.Addr().String()},
		},
		View: func() relation.View {
			v := relation.View{Ledger: l}
			v.Spec = sample.Spec("10.1.0.0/16")
			v.Spec.Master().Options[catalog.OptMetricsReaders] = *r.readers.Load()
			return v
		},
	}
	server := httptest.NewUnstartedServer(x.handler())
	server.TLS = &tls.Config{GetConfigForClient: x.tlsConfig}
	server.StartTLS()
	t.Cleanup(server.Close)
	down.Close()
	r.url = server.URL
	return r
}

// client trusts the rig's authority, and presents c unless that is zero.
func (r *rig) client(c pki.Credential) *http.Client {
	c.CA = r.certify("").CA
	config, err := pki.AnonymousTLS(c.CA)
	if c.Key != "" {
		config, err = c.TLS()
	}
	sample.Check(r.t, err)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
}

// call returns the status and the body, or the error.
func (r *rig) call(client *http.Client, method, path string) string {
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.url+path, nil)
	sample.Check(r.t, err)
	req.Header = http.Header{"Accept": {"text/plain"}, "Authorization": {"Bearer x"}, "Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	answer, err := client.Do(req)
	if err != nil {
		return "refused: " + err.Error()
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	sample.Check(r.t, err)
	return fmt.Sprint(answer.StatusCode, " ", string(body))
}

func TestWhoGetsWhat(t *testing.T) {
	r := newRig(t)
	reader := r.certify("coven:metrics:a")
	for _, c := range []struct {
		name               string
		as                 pki.Credential
		method, path, want string
	}{
		{"a reader", reader, "GET", "/metrics/etcd?key=x", "200 agent GET /metrics map[Accept:[text/plain] Accept-Encoding:[gzip]]"},
		{"the targets", reader, "GET", "/targets", `200 [{"targets":["172.`},
		{"a source that is down", reader, "GET", "/metrics/kube-proxy", "502 cannot get the metrics of kube-proxy"},
		{"a write", reader, "POST", "/metrics/etcd", "405"},
		{"another path of the source", reader, "GET", "/metrics/etcd/v3/kv/range", "404"},
		{"no certificate", pki.Credential{}, "GET", "/metrics/etcd", "401"},
		{"no certificate, for the targets", pki.Credential{}, "GET", "/targets", "401"},
		{"a reader that is not listed", r.certify("coven:metrics:b"), "GET", "/metrics/etcd", "403"},
		{"a user with a reader's bare name", r.certify("a"), "GET", "/metrics/etcd", "403"},
		{"another cluster's reader", newAuthority(t)("coven:metrics:a"), "GET", "/metrics/etcd", "refused"},
	} {
		if got := r.call(r.client(c.as), c.method, c.path); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %.200q, want %q", c.name, got, c.want)
		}
	}
}

func TestAnOpenConnectionEndsWithItsReader(t *testing.T) {
	r := newRig(t)
	client := r.client(r.certify("coven:metrics:a"))
	for _, step := range []struct{ readers, want string }{{"a", "200"}, {"b", "403"}} {
		r.readers.Store(&step.readers)
		if got := r.call(client, "GET", "/metrics/etcd"); !strings.HasPrefix(got, step.want) {
			t.Errorf("with the readers %q: got %q", step.readers, got)
		}
	}
}
