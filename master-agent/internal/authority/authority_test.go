package authority

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newSecrets has authorities that end at the given time.
func newSecrets(end time.Time) api.Secrets {
	s := api.Secrets{ModelSeed: make([]byte, ed25519.SeedSize), EncryptionKey: make([]byte, EncryptionKeySize), PKI: map[string][]byte{"sa.key": {1}, "sa.pub": {1}}}
	for _, name := range []string{"ca", "etcd/ca", "front-proxy-ca"} {
		key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		ca := &x509.Certificate{NotAfter: end, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
		ca.Subject.CommonName = name
		s.PKI[name+".crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key))})
		s.PKI[name+".key"] = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	}
	return s
}

var operator = Subject{User: "alice", Groups: []string{"admins"}}

func TestCertificatesServeOnlyTheirPurpose(t *testing.T) {
	a := must(Open(newSecrets(time.Now().Add(10 * Life))))
	client := must(a.Kubernetes.Credential(operator, Life))
	server := must(a.Kubernetes.Credential(Subject{User: "system:node:n", Host: "n", Address: address}, Life))
	const asClient, asServer = x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth
	for name, c := range map[string]struct {
		credential pki.Credential
		ca, host   string
		usage      x509.ExtKeyUsage
		at         time.Duration
		valid      bool
	}{
		"client":               {client, client.CA, "", asClient, 0, true},
		"on a slow clock":      {client, client.CA, "", asClient, -time.Minute, true},
		"after its life":       {client, client.CA, "", asClient, Life + time.Hour, false},
		"client of etcd":       {client, a.Etcd.PEM, "", asClient, 0, false},
		"client as server":     {client, client.CA, "", asServer, 0, false},
		"server by name":       {server, server.CA, "n", asServer, 0, true},
		"server by address":    {server, server.CA, address.String(), asServer, 0, true},
		"server by other name": {server, server.CA, pki.ServerName, asServer, 0, false},
		"server as client":     {server, server.CA, "", asClient, 0, false},
	} {
		_, err := must(pki.Parse(c.credential.Certificate)).Verify(x509.VerifyOptions{
			Roots: must(pki.AnonymousTLS(c.ca)).RootCAs, DNSName: c.host, KeyUsages: []x509.ExtKeyUsage{c.usage}, CurrentTime: time.Now().Add(c.at),
		})
		if (err == nil) != c.valid {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := client.TLS(); err != nil {
		t.Errorf("the key does not fit its certificate: %v", err)
	}
	if cert := must(pki.Parse(client.Certificate)); cert.IsCA || cert.Subject.CommonName != operator.User || !slices.Equal(cert.Subject.Organization, operator.Groups) {
		t.Errorf("the operator is %v; CA: %t", cert.Subject, cert.IsCA)
	}
}

func TestNoCertificateOutlivesItsAuthority(t *testing.T) {
	end := time.Now().Add(time.Hour)
	credential := must(must(Open(newSecrets(end))).Kubernetes.Credential(operator, Life))
	if got := must(pki.Parse(credential.Certificate)).NotAfter; got.After(end) {
		t.Errorf("it ends at %v, and its authority at %v", got, end)
	}
}

func TestSignTakesOnlyECDSAKeys(t *testing.T) {
	a := must(Open(newSecrets(time.Now().Add(Life))))
	for _, key := range [][]byte{nil, []byte("text"), must(x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public()))} {
		if _, err := a.Kubernetes.Sign(operator, key, Life); err == nil || !strings.Contains(err.Error(), "not an ECDSA") {
			t.Errorf("%x gives %v", key, err)
		}
	}
}

func TestOpenRefusesDamagedSecrets(t *testing.T) {
	for want, damage := range map[string]func(*api.Secrets){
		"the model's key is missing": func(s *api.Secrets) { s.ModelSeed = nil },
		"sa.key is missing":          func(s *api.Secrets) { delete(s.PKI, "sa.key") },
		"does not match":             func(s *api.Secrets) { s.PKI["etcd/ca.key"] = s.PKI["ca.key"] },
	} {
		s := newSecrets(time.Now().Add(Life))
		damage(&s)
		if _, err := Open(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
