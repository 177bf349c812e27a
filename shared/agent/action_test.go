package agent

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
)

func TestAnActionStreamsItsLogAndThenItsOutcome(t *testing.T) {
	heard := make(chan struct{}, 2)
	s := serveRole(t, Role{Actions: map[string]Action{
		catalog.ActPause: func(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
			log("draining")
			// It goes on only when the line has reached the caller.
			select {
			case <-heard:
			case <-ctx.Done():
			}
			log("giving up")
			return api.Results(args), errors.New("a pod is held")
		},
	}})
	var lines []string
	outcome, err := clientFor("operator").Action(t.Context(), s.peer, catalog.ActPause, catalog.Args{"force": "true"}, func(e api.Event) {
		lines = append(lines, e.Log)
		heard <- struct{}{}
	})
	if err != nil || !slices.Equal(lines, []string{"draining", "giving up"}) {
		t.Fatalf("got %q, %v", lines, err)
	}
	if outcome.Failure != "a pod is held" || outcome.Results["force"] != "true" || outcome.Results["timeout"] != "300" {
		t.Errorf("the outcome is %+v", outcome)
	}
}

func TestAnActionsLogAndErrorAreRedacted(t *testing.T) {
	const said, want = "cannot reach http://ann:hunter2-hunter2@proxy.example", "cannot reach http://ann:[redacted]@proxy.example"
	s := serveRole(t, Role{Actions: map[string]Action{
		catalog.ActPause: func(_ context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
			log(said)
			return api.Results{"asked": said}, errors.New(said)
		},
	}})
	var logged string
	outcome := must(clientFor("operator").Action(t.Context(), s.peer, catalog.ActPause, nil, func(e api.Event) { logged = e.Log }))
	if logged != want || outcome.Failure != want || outcome.Results["asked"] != said {
		t.Errorf("it logged %q, and ended with %+v", logged, outcome)
	}
}

func TestABadActionIsRefused(t *testing.T) {
	s, operator := serveRole(t, Role{}), clientFor("operator")
	_, err := operator.Action(t.Context(), s.peer, "puase", nil, nil)
	wantRefusal(t, err, http.StatusNotFound, `did you mean "pause"`)
	_, err = operator.Action(t.Context(), s.peer, catalog.ActPause, catalog.Args{"timeout": "soon"}, nil)
	wantRefusal(t, err, http.StatusBadRequest, "give a whole number")
}

func TestAnActionWaitsUntilTheOneBeforeIsCancelled(t *testing.T) {
	s := serveRole(t, Role{Actions: map[string]Action{
		catalog.ActPause: func(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
			log("started")
			<-ctx.Done()
			return nil, ctx.Err()
		},
		catalog.ActResume: func(context.Context, catalog.Args, func(string)) (api.Results, error) {
			return api.Results{"status": "resumed"}, nil
		},
	}})
	operator, started := clientFor("operator"), make(chan struct{})
	first, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		// Its end is a race between the cancelled call and the cancelled action.
		_, _ = operator.Action(first, s.peer, catalog.ActPause, nil, func(api.Event) { close(started) })
	})
	<-started
	var waited string
	outcome, err := operator.Action(t.Context(), s.peer, catalog.ActResume, nil, func(e api.Event) {
		waited = e.Log
		cancel()
	})
	if err != nil || outcome.Results["status"] != "resumed" || !strings.Contains(waited, "waiting for another action") {
		t.Errorf("got %+v, %v after %q", outcome, err, waited)
	}
}
