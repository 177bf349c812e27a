package rotation

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/nacl/secretbox"

	"coven/master-agent/internal/authority"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/sample"
)

// handshake connects a client of one issuer to a server of another, and returns what each end thinks of the other.
func handshake(t *testing.T, client, server authority.Issuer) (ofServer, ofClient error) {
	t.Helper()
	serving := must(must(server.Credential(authority.Subject{User: "server", Host: "server"}, time.Hour)).TLS())
	serving.ClientAuth = tls.RequireAnyClientCert
	l := must(tls.Listen("tcp", "127.0.0.1:0", serving))
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			_, _ = conn.(*tls.Conn).Handshake(), conn.Close()
		}
	}()
	conn, ofServer := tls.DialWithDialer(new(net.Dialer), "tcp", l.Addr().String(), pki.Source(client.Own).TLS("server"))
	if ofServer == nil {
		_ = conn.Close()
	}
	options := x509.VerifyOptions{Roots: serving.RootCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	// A client may send any certificate along, such as those by which the authorities vouch for each other.
	options.Intermediates.AppendCertsFromPEM([]byte(client.PEM + client.Chain() + server.Chain()))
	_, ofClient = must(pki.Parse(must(client.Own()).Certificate)).Verify(options)
	return ofServer, ofClient
}

func issuers(a *authority.Authority) []authority.Issuer {
	return []authority.Issuer{a.Kubernetes, a.Etcd, a.FrontProxy}
}

func TestEachStepWorksWithTheOneBefore(t *testing.T) {
	m := newModel(t)
	m.rotate(catalog.EveryKey()...)
	m.rotate(catalog.EveryKey()...)
	for i := range m.states[1:] {
		before, after := must(m.maker.At(m.states[i])), must(m.maker.At(m.states[i+1]))
		for _, pair := range [][2]*authority.Authority{{before, after}, {after, before}} {
			a, b := pair[0], pair[1]
			for k := range issuers(a) {
				if err := errors.Join(handshake(t, issuers(a)[k], issuers(b)[k])); err != nil {
					t.Errorf("steps %d and %d, authority %d: %v", i, i+1, k, err)
				}
			}
			if !bytes.Contains(b.Trust["sa.pub"], a.Signing["sa.pub"]) {
				t.Errorf("steps %d and %d refuse each other's tokens", i, i+1)
			}
			if !slices.ContainsFunc(b.Encryption, func(k authority.EncryptionKey) bool { return bytes.Equal(k.Secret, a.Encryption[0].Secret) }) {
				t.Errorf("steps %d and %d cannot read each other's Secrets", i, i+1)
			}
		}
	}
}

func TestOldKeysAreRefusedAndOldClientsStillKnowTheServer(t *testing.T) {
	m := newModel(t)
	first := must(m.maker.At(m.view.Keys.Now))
	for range 3 {
		m.rotate(catalog.EveryKey()...)
		now := must(m.maker.At(m.view.Keys.Now))
		for k := range issuers(now) {
			ofServer, ofClient := handshake(t, issuers(first)[k], issuers(now)[k])
			if ofClient == nil || (ofServer == nil) != (k == 0) {
				t.Errorf("authority %d: the server finds %v, and the client %v", k, ofClient, ofServer)
			}
			if ofServer, _ := handshake(t, issuers(now)[k], issuers(first)[k]); ofServer == nil {
				t.Errorf("authority %d: an old server is trusted", k)
			}
		}
		if bytes.Contains(now.Trust["sa.pub"], first.Signing["sa.pub"]) || len(now.Encryption) != 1 || now.Encryption[0].Name == first.Encryption[0].Name {
			t.Error("an old key of tokens or Secrets is still trusted")
		}
		if !m.view.TrustsCA(now.Kubernetes.PEM) || m.view.TrustsCA(first.Kubernetes.PEM) || m.view.ClusterID() != ledger.NewClusterID(first.Kubernetes.PEM) {
			t.Error("the ledger names the wrong authority, or another cluster")
		}
	}
}

func TestARotationLeavesTheOtherKeys(t *testing.T) {
	m := newModel(t)
	first := must(m.maker.At(m.view.Keys.Now))
	m.rotate(catalog.EtcdCA)
	for name, data := range must(m.maker.At(m.view.Keys.Now)).Signing {
		if changed := !bytes.Equal(data, first.Signing[name]); changed != strings.HasPrefix(name, "etcd/") {
			t.Errorf("%s has changed: %t", name, changed)
		}
	}
	if k := m.view.Keys; k.Now.Reissued != (ledger.Version{}) || len(k.Replaced) != 1 || len(k.Refs()) != 1 {
		t.Errorf("the keys are %+v", k)
	}
}

func TestAuthoritiesRenewThemselves(t *testing.T) {
	m := newModel(t)
	first := must(m.maker.At(m.view.Keys.Now))
	m.now = m.now.Add(1900 * time.Hour)
	if m.round(); m.view.Keys.Rotation != nil {
		t.Fatal("the renewal is early")
	}
	m.now, m.off = m.now.Add(200*time.Hour), []ledger.Unit{"worker/1"}
	if m.round(); m.view.Keys.Rotation == nil {
		t.Fatal("the renewal is late")
	}
	m.runTo("")
	if m.round(); m.view.Keys.Rotation != nil || len(m.view.Keys.Replaced) > 0 {
		t.Fatalf("after the renewal the keys are %+v", m.view.Keys)
	}
	for k, now := range issuers(must(m.maker.At(m.view.Keys.Now))) {
		old := issuers(first)[k]
		if err := errors.Join(errors.Join(handshake(t, old, now)), errors.Join(handshake(t, now, old))); err != nil || time.Until(now.Expires()) < 87000*time.Hour {
			t.Errorf("authority %d expires at %v: %v", k, now.Expires(), err)
		}
	}
	// The old certificate ends after 3000 hours.
	for _, want := range []int{0, 1, 1} {
		m.now = m.now.Add(300 * time.Hour)
		if m.round(); m.restarts != want {
			t.Errorf("the add-ons were restarted %d times, want %d", m.restarts, want)
		}
	}
}

func TestARestoreFromBeforeARenewalKeepsTheKey(t *testing.T) {
	m := newModel(t)
	saved, first := m.view.Ledger, must(m.maker.At(m.view.Keys.Now))
	m.begin(ledger.Rotation{Kinds: catalog.Authorities(), Renewal: true})
	m.runTo("")
	clear(m.vault)
	next, notes, err := ledger.Restore(m.view.Ledger, ledger.Restoration{Saved: saved, Holds: m.maker.Holds, Keys: m.maker, EtcdID: 2, Self: "master/0"})
	sample.Check(t, err)
	now := must(m.maker.At(next.Keys.Now)).Kubernetes
	if err := errors.Join(handshake(t, first.Kubernetes, now)); err != nil || notes != nil || !now.Expires().After(first.Kubernetes.Expires()) {
		t.Errorf("it expires at %v, with the notes %q: %v", now.Expires(), notes, err)
	}
}

func TestAUnitFollowsTheModelsKeyAndRefusesARetiredOne(t *testing.T) {
	m := newModel(t)
	store := must(relation.NewStore(sample.Public("model"), sample.Sign(t, m.view.Ledger)))
	m.rotate(catalog.ModelKey)
	once := m.view.Ledger
	m.rotate(catalog.ModelKey)
	sample.Check(t, store.MergeLedger(must(m.maker.SignLedger(m.view.Ledger))))

	later := ledger.Version{Epoch: 9}
	plain, claims, forked := sample.Ledger(t), m.view.Ledger, m.view.Ledger
	plain.Version, claims.Version, forked.Version, once.Version = later, later, later, later
	forked.Keys.Signers = ledger.Signers{must(ledger.Successor(sample.Private("model"), sample.Public("thief")))}
	for name, c := range map[string]struct {
		signed ledger.Signed
		want   error
	}{
		"the first key":                  {sample.Sign(t, plain), ledger.ErrRetiredKey},
		"the second key":                 {must(m.maker.SignLedger(once)), ledger.ErrRetiredKey},
		"the first, with the whole list": {sample.Sign(t, claims), ledger.ErrSignature},
		"a successor of the first's own": {must(forked.Sign(sample.Private("thief"))), ledger.ErrRetiredKey},
	} {
		if err := store.MergeLedger(c.signed); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	// Root vouches only for a restore, which has a later epoch.
	sameEpoch := forked
	sameEpoch.Version = ledger.Version{Epoch: 1, Revision: 999}
	sample.WantFault(t, store.MergeRestored(must(sameEpoch.Sign(sample.Private("thief")))), ledger.ErrRetiredKey.Error())
	sample.Check(t, store.MergeRestored(must(forked.Sign(sample.Private("thief")))))
}

func TestARestoreUsesNoRetiredKey(t *testing.T) {
	for name, lost := range map[string]bool{"a master has the keys": false, "the keys are lost": true} {
		m := newModel(t)
		saved := m.view.Ledger
		m.rotate(catalog.EveryKey()...)
		rotated := m.view.Keys.Now.Keys
		if lost {
			clear(m.vault)
		}
		next, notes, err := ledger.Restore(m.view.Ledger, ledger.Restoration{Saved: saved, Holds: m.maker.Holds, Keys: m.maker, EtcdID: 2, Self: "master/0"})
		sample.Check(t, err)
		for kind, use := range rotated {
			if now := next.Keys.Now.Keys[kind]; now.Use == ledger.FoundingKey || now.Both != nil || (now.Use != use.Use) != lost {
				t.Errorf("%s: %s is %+v", name, kind, now)
			}
		}
		if !next.Keys.Restored || (len(notes) > 0) != lost || !next.TrustsCA(must(m.maker.Bundle(next.Keys.Now))) {
			t.Errorf("%s: the keys are %+v, with the notes %q", name, next.Keys, notes)
		}
		must(ledger.Open(sample.Public("model"), must(m.maker.SignLedger(next))))
	}
}

func TestASecretMovesToAnotherKey(t *testing.T) {
	m := newModel(t)
	m.rotate(catalog.SecretsKey)
	second := m.view.Keys.Now.Keys[catalog.SecretsKey].Use
	m.rotate(catalog.SecretsKey)
	if former := m.view.Keys.Former; !slices.Equal(former, []spec.SecretRef{second}) {
		t.Errorf("the former keys are %v", former)
	}
	old, now := must(m.maker.EncryptionKey(ledger.FoundingKey)), must(m.maker.At(m.view.Keys.Now)).Encryption[0]
	var nonce [24]byte
	stored := secretbox.Seal(append([]byte("k8s:enc:secretbox:v1:coven:"), nonce[:]...), []byte("text"), &nonce, (*[32]byte)(old.Secret))
	moved := must(now.Take(stored, []authority.EncryptionKey{old}))
	box := bytes.TrimPrefix(moved, []byte("k8s:enc:secretbox:v1:"+now.Name+":"))
	if text, _ := secretbox.Open(nil, box[24:], (*[24]byte)(box), (*[32]byte)(now.Secret)); string(text) != "text" || !now.Encrypts(moved) || old.Encrypts(moved) {
		t.Errorf("the Secret is %q", moved)
	}
	_, err := now.Take(stored, nil)
	sample.WantFault(t, err, "restore from a backup")
	stored[len(stored)-1] ^= 1
	_, err = now.Take(stored, []authority.EncryptionKey{old})
	sample.WantFault(t, err, "damaged")
}
