package agent

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"coven/shared/agent/api"
	"coven/shared/waiting"
)

func TestRootIsAnOperatorAndNoUnit(t *testing.T) {
	units := func(c Caller) bool { return !c.Operator }
	s := serveRole(t, Role{Routes: []Route{{Pattern: "POST /units", Allow: units}}})
	socket := filepath.Join(t.TempDir(), "a", "s")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		if err := s.serveRoot(ctx, socket); err != nil {
			t.Error(err)
		}
	})
	client, peer := api.Local(socket)
	summary, err := client.Summary(ctx, peer)
	for err != nil && waiting.Sleep(ctx, time.Millisecond) {
		summary, err = client.Summary(ctx, peer)
	}
	if err != nil || summary.Ledger != s.replica.Store.Ledger().Version {
		t.Fatalf("got %+v, %v", summary, err)
	}
	if mode := must(os.Stat(filepath.Dir(socket))).Mode().Perm(); mode != 0o700 {
		t.Errorf("the socket's folder has mode %o", mode)
	}
	_, err = client.Open(ctx, peer, http.MethodPost, "/units", strings.NewReader("{}"))
	wantRefusal(t, err, http.StatusForbidden, "not entitled")
	_, err = clientFor("worker/0").Leave(ctx, s.peer)
	wantRefusal(t, err, http.StatusForbidden, "not entitled")
}
