package api

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey() ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(nil)
	return must(key, err)
}

// connect serves handler on loopback, and returns a client and where to call.
func connect(t *testing.T, handler http.HandlerFunc) (*Client, Peer) {
	key, server := newKey(), httptest.NewUnstartedServer(handler)
	server.TLS = must(ServerTLS(key, func(ledger.Key) error { return nil }))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
	server.StartTLS()
	t.Cleanup(server.Close)
	return must(NewClient(newKey(), netip.Addr{})), Peer{Unit: "master/0", Address: netip.MustParseAddrPort(server.Listener.Addr().String()), Key: ledger.KeyOf(key)}
}

func TestAServerWithAnotherKeyGetsNoRequest(t *testing.T) {
	var calls atomic.Int32
	c, peer := connect(t, func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		fmt.Fprint(w, "{}")
	})
	if _, err := c.Record(t.Context(), peer); err != nil {
		t.Fatal(err)
	}
	// The connection that is now open must not be used for this.
	peer.Key = ledger.KeyOf(newKey())
	if _, err := c.Record(t.Context(), peer); err == nil || !strings.Contains(err.Error(), "does not hold the key of master/0") || calls.Load() != 1 {
		t.Errorf("got %v after %d calls", err, calls.Load())
	}
}

func TestAStreamWithNoOutcomeIsAFailure(t *testing.T) {
	c, peer := connect(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, `{"log": "half way"}`) })
	var last string
	_, err := c.Action(t.Context(), peer, "test", nil, func(e Event) { last = e.Log })
	if err == nil || !strings.Contains(err.Error(), "lost master/0 before the task ended") || last != "half way" {
		t.Errorf("got %v after %q", err, last)
	}
}

func TestAskMasters(t *testing.T) {
	v := relation.View{Records: map[ledger.Unit]relation.Record{"m/2": {Unit: "m/2", Peers: &relation.PeersBag{Term: 1}}}}
	for _, unit := range []ledger.Unit{"m/0", "m/1", "m/2"} {
		v.Grants = append(v.Grants, ledger.Grant{Enrolment: ledger.Enrolment{Unit: unit}, Role: catalog.Master})
	}
	v.Grants = append(v.Grants, ledger.Grant{Enrolment: ledger.Enrolment{Unit: "w/0"}, Role: catalog.Worker})
	down, busy := errors.New("down"), Errorf(http.StatusTooManyRequests, "busy")
	for name, c := range map[string]struct {
		answers []error
		except  []ledger.Unit
		failure string
	}{
		"the leader answers":   {answers: []error{nil}},
		"another answers":      {answers: []error{down, busy, nil}},
		"a refusal for good":   {answers: []error{Errorf(http.StatusForbidden, "never")}, failure: "never"},
		"none answers":         {answers: []error{down, Errorf(http.StatusServiceUnavailable, "no quorum"), busy}, failure: "down; no quorum; busy"},
		"some are left out":    {answers: []error{down}, except: []ledger.Unit{"m/0", "m/1"}, failure: "down"},
		"all masters left out": {except: []ledger.Unit{"m/0", "m/1", "m/2"}, failure: "there is no other master"},
	} {
		var asked []ledger.Unit
		got, err := AskMasters(v, func(p Peer) (ledger.Unit, error) {
			asked = append(asked, p.Unit)
			return p.Unit, c.answers[min(len(asked), len(c.answers))-1]
		}, c.except...)
		if len(asked) != len(c.answers) || len(asked) > 0 && asked[0] != "m/2" {
			t.Errorf("%s: it asked %q", name, asked)
		}
		if (err != nil) != (c.failure != "") || err != nil && err.Error() != c.failure || err == nil && got != asked[len(asked)-1] {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}
