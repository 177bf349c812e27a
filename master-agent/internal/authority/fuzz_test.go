package authority

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"coven/shared/access"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/spec"
	"coven/test/fuzzing"
)

// FuzzCertificateRequest holds that whatever a worker asks for, it gets only its own names.
func FuzzCertificateRequest(f *testing.F) {
	_, key, err := pki.NewKey()
	fuzzing.Check(f, err)
	for _, purpose := range []api.Purpose{api.KubeletClient, api.KubeletServing, api.Admin} {
		f.Add(string(purpose), key)
	}
	f.Add(string(api.KubeletClient), must(x509.MarshalPKIXPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))))
	issuer := must(Open(newSecrets(time.Now().Add(10 * Life)))).Kubernetes
	l := ledger.Ledger{Spec: spec.Spec{
		Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}},
		Relations:    []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}},
	}}
	g := ledger.Grant{Enrolment: ledger.Enrolment{Unit: "worker/0", Node: "n", Address: address}, Role: catalog.Worker}
	f.Fuzz(func(t *testing.T, purpose string, key []byte) {
		subject, err := For(l, g, api.Purpose(purpose))
		if err != nil {
			return
		}
		answer, err := issuer.Sign(subject, key, Life)
		if err != nil {
			return
		}
		cert := must(pki.Parse(answer.Certificate))
		fuzzing.Check(t, cert.CheckSignatureFrom(issuer.cert))
		foreign := func(name string) bool {
			return name != "n" && name != "system:nodes" && name != access.UnitName(g.Unit)
		}
		if cert.IsCA || cert.Subject.CommonName != "system:node:n" || slices.ContainsFunc(slices.Concat(cert.Subject.Organization, cert.DNSNames), foreign) {
			t.Errorf("a worker gets %v for %v", cert.Subject, cert.DNSNames)
		}
		if !cert.PublicKey.(*ecdsa.PublicKey).Equal(must(x509.ParsePKIXPublicKey(key))) {
			t.Error("the certificate is for another key")
		}
	})
}
