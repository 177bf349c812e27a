package agent

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
)

// Action carries out one of the catalog's actions. Its args are complete. It
// may call log from any goroutine, and may return results with an error.
type Action func(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error)

// Task makes a handler of a function that reports its progress.
func Task[In any](f func(ctx context.Context, c Caller, in In, log func(string)) error) Handler {
	return func(w http.ResponseWriter, r *http.Request, c Caller) error {
		in, err := decode[In](w, r)
		if err != nil {
			return err
		}
		stream(w, func(log func(string)) (api.Results, error) { return nil, f(r.Context(), c, in, log) })
		return nil
	}
}

func stream(w http.ResponseWriter, run func(log func(string)) (api.Results, error)) {
	var mu sync.Mutex
	send := func(e api.Event) {
		mu.Lock()
		defer mu.Unlock()
		e.Time = time.Now().UTC()
		// A caller that has gone ends the request's context, and the task with it.
		_ = json.NewEncoder(w).Encode(e)
		_ = http.NewResponseController(w).Flush()
	}
	send(api.Event{Outcome: new(api.OutcomeOf(run(func(line string) { send(api.Event{Log: line}) })))})
}

// actionRunner runs one action at a time, as Juju does.
type actionRunner struct {
	role    catalog.Role
	actions map[string]Action
	jobs    *Jobs
	redact  func(string) string
	log     *slog.Logger
	// busy holds a value while an action runs.
	busy chan struct{}
}

func newActionRunner(u *Unit, actions map[string]Action) *actionRunner {
	return &actionRunner{role: u.Role, actions: actions, jobs: u.Jobs, redact: u.Redactor.Text, log: u.Log, busy: make(chan struct{}, 1)}
}

// read returns the action that a request names, with its args completed.
func (a *actionRunner) read(w http.ResponseWriter, r *http.Request) (name string, args catalog.Args, err error) {
	declared, err := catalog.ForRole(a.role).FindAction(r.PathValue("name"))
	if err != nil {
		return "", nil, api.Errorf(http.StatusNotFound, "%v", err)
	}
	if args, err = decode[catalog.Args](w, r); err != nil {
		return "", nil, err
	}
	if args, err = declared.Complete(args); err != nil {
		return "", nil, api.Errorf(http.StatusBadRequest, "%v", err)
	}
	return declared.Name, args, nil
}

// run redacts an action's log and error, which may quote a failing program. Its results
// stay whole, since a credential may be what was asked for.
func (a *actionRunner) run(ctx context.Context, name string, args catalog.Args, log func(string)) (api.Results, error) {
	results, err := a.runExclusive(ctx, name, args, func(line string) { log(a.redact(line)) })
	if err != nil {
		err = errors.New(a.redact(err.Error()))
	}
	return results, err
}

func (a *actionRunner) runExclusive(ctx context.Context, name string, args catalog.Args, log func(string)) (api.Results, error) {
	// A dump does not wait, since it is needed most while another action hangs.
	if name == catalog.ActDump {
		return a.actions[name](ctx, args, log)
	}
	if len(a.busy) > 0 {
		log("waiting for another action on this unit to end")
	}
	select {
	case a.busy <- struct{}{}:
		defer func() { <-a.busy }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	a.log.Info("run action " + name)
	defer a.jobs.wake()
	return a.actions[name](ctx, args, log)
}

// serve runs an action for as long as its caller waits.
func (a *actionRunner) serve(w http.ResponseWriter, r *http.Request, _ Caller) error {
	// A daemon that is stopping waits for the action to clean up.
	a.jobs.running.Add(1)
	defer a.jobs.running.Done()
	name, args, err := a.read(w, r)
	if err == nil {
		stream(w, func(log func(string)) (api.Results, error) { return a.run(r.Context(), name, args, log) })
	}
	return err
}
