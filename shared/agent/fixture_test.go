package agent

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"log/slog"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func keyFor(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

type nobody struct{}

func (nobody) Reachable() []ledger.Unit { return nil }

// served is the API of master/0 on loopback. Every call comes from 127.0.0.1,
// where worker/0 is granted and worker/1 is not.
type served struct {
	*server
	peer api.Peer
}

func serveRole(t *testing.T, role Role) served {
	t.Helper()
	s := spec.Spec{Payload: "p", Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}}}
	var units []ledger.Enrolment
	for i, name := range []string{"worker/0", "worker/1", "master/0"} {
		units = append(units, ledger.Enrolment{
			Unit: ledger.Unit(name), Key: ledger.KeyOf(keyFor(name)), Node: strings.ReplaceAll(name, "/", "-"), Address: netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 1)}),
		})
	}
	l := must(ledger.New("prod", s.Complete(), ledger.KeyOf(keyFor("operator")), units, len(units)))
	u := NewUnit(catalog.Master)
	u.Name, u.key, u.Log = "master/0", keyFor("master/0"), slog.New(slog.DiscardHandler)
	u.Replica.Store = must(relation.NewStore(ledger.KeyOf(keyFor("model")), must(l.Sign(keyFor("model")))))

	srv := newServer(u, role, nobody{})
	listener := httptest.NewUnstartedServer(srv.mux)
	listener.TLS, listener.Config.ErrorLog = must(srv.tls()), slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
	listener.StartTLS()
	t.Cleanup(listener.Close)
	return served{srv, api.Peer{Unit: u.Name, Address: netip.MustParseAddrPort(listener.Listener.Addr().String()), Key: ledger.KeyOf(u.key)}}
}

func clientFor(name string) *api.Client { return must(api.NewClient(keyFor(name), netip.Addr{})) }

func wantRefusal(t *testing.T, err error, status int, text string) {
	t.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Status != status || !strings.Contains(refusal.Message, text) {
		t.Errorf("got %#v, want status %d with %q", err, status, text)
	}
}
