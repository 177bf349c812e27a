package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// echo is a role with a route that any unit may call. It answers with the
// caller's name.
func echo() Role {
	type note struct{ Text string }
	return Role{Routes: []Route{{Pattern: "POST /echo", Allow: Anyone, Handle: JSON(func(_ context.Context, c Caller, n note) (ledger.Unit, error) {
		if n.Text == "fail" {
			return "", errors.New("etcd is away")
		}
		return c.Unit, nil
	})}}}
}

// post calls the echo route as over a connection that is already up.
func (s served) post(caller, body string) (string, error) {
	r := httptest.NewRequest(http.MethodPost, "/echo", strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:1"
	r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{PublicKey: keyFor(caller).Public()}}}
	w := httptest.NewRecorder()
	s.mux.ServeHTTP(w, r)
	if w.Code != http.StatusOK {
		return "", &api.Error{Status: w.Code, Message: w.Body.String()}
	}
	return strings.TrimSpace(w.Body.String()), nil
}

func TestAStrangerGetsNoConnection(t *testing.T) {
	s := serveRole(t, Role{})
	if _, err := clientFor("operator").Ledger(t.Context(), s.peer); err != nil {
		t.Fatal(err)
	}
	_, err := clientFor("stranger").Ledger(t.Context(), s.peer)
	if _, answered := errors.AsType[*api.Error](err); err == nil || answered {
		t.Errorf("got %v, want a failed handshake", err)
	}
}

func TestAUnitIsNoOperator(t *testing.T) {
	s, worker := serveRole(t, Role{}), clientFor("worker/0")
	if _, err := worker.Ledger(t.Context(), s.peer); err != nil {
		t.Fatal(err)
	}
	_, err := worker.View(t.Context(), s.peer)
	wantRefusal(t, err, http.StatusForbidden, "not entitled")
	_, err = worker.Action(t.Context(), s.peer, catalog.ActRestart, nil, nil)
	wantRefusal(t, err, http.StatusForbidden, "not entitled")
}

func TestAUnitAtAnotherAddressGetsOnlyTheLedger(t *testing.T) {
	s := serveRole(t, echo())
	_, err := s.post("worker/1", "{}")
	wantRefusal(t, err, http.StatusForbidden, "worker/1 is granted at 127.0.0.2, and calls from 127.0.0.1")
	if _, err := clientFor("worker/1").Ledger(t.Context(), s.peer); err != nil {
		t.Errorf("it cannot learn that its grant has moved: %v", err)
	}
	if got := s.strays.warnings(s.replica.Store.Ledger()); len(got) != 1 || !strings.Contains(got[0], "a machine at 127.0.0.1 has its key") {
		t.Errorf("the warnings are %q", got)
	}
}

func TestARevokedKeyIsRefusedOnAnOpenConnection(t *testing.T) {
	s := serveRole(t, echo())
	if got, err := s.post("worker/0", "{}"); err != nil || got != `"worker/0"` {
		t.Fatalf("got %s, %v", got, err)
	}
	if err := s.replica.Store.MergeLedger(must(must(ledger.Revoke(s.replica.Store.Ledger(), "worker/0")).Sign(keyFor("model")))); err != nil {
		t.Fatal(err)
	}
	if _, err := s.post("worker/0", "{}"); !api.IsFinal(err) {
		t.Errorf("got %v, want a refusal for good", err)
	}
	if _, err := clientFor("worker/0").Ledger(t.Context(), s.peer); err != nil {
		t.Errorf("it cannot learn of its removal: %v", err)
	}
}

func TestRequestsThatFail(t *testing.T) {
	s := serveRole(t, echo())
	for _, c := range []struct {
		body   string
		status int
		text   string
	}{
		{`{"text": "` + strings.Repeat("x", api.MaxOptionsBytes) + `"}`, http.StatusRequestEntityTooLarge, "over the limit of 134217728 bytes"},
		{`{"newer": 1}`, http.StatusBadRequest, `unknown field "newer"`},
		{`{`, http.StatusBadRequest, "cannot decode"},
		{`{"text": "fail"}`, http.StatusServiceUnavailable, "etcd is away"},
	} {
		_, err := s.post("operator", c.body)
		wantRefusal(t, err, c.status, c.text)
	}
}

func TestEachCallerHasItsOwnRateLimit(t *testing.T) {
	s := serveRole(t, echo())
	// The clock stands still in here, so the limit is reached however slow the machine.
	synctest.Test(t, func(t *testing.T) {
		for range api.RequestBurst {
			must(s.post("worker/0", "{}"))
		}
		_, err := s.post("worker/0", "{}")
		wantRefusal(t, err, http.StatusTooManyRequests, "requests a second")
		if _, err := s.post("operator", "{}"); err != nil {
			t.Errorf("another caller gets %v", err)
		}
		time.Sleep(time.Second)
		if _, err := s.post("worker/0", "{}"); err != nil {
			t.Errorf("a second later it gets %v", err)
		}
	})
}
