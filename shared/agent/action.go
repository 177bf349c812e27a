package agent

import (
	"context"
	"encoding/json"
	"errors"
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

// actor runs one action at a time, as Juju does.
type actor struct {
	*Unit
	actions map[string]Action
	turn    chan struct{}
}

// read returns the action that a request names, with its args completed.
func (a *actor) read(w http.ResponseWriter, r *http.Request) (name string, args catalog.Args, err error) {
	declared, err := catalog.ForRole(a.Role).FindAction(r.PathValue("name"))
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
func (a *actor) run(ctx context.Context, name string, args catalog.Args, log func(string)) (api.Results, error) {
	results, err := a.runInTurn(ctx, name, args, func(line string) { log(a.Redactor.Text(line)) })
	if err != nil {
		err = errors.New(a.Redactor.Text(err.Error()))
	}
	return results, err
}

func (a *actor) runInTurn(ctx context.Context, name string, args catalog.Args, log func(string)) (api.Results, error) {
	// A dump is wanted most while another action hangs.
	if name == catalog.ActDump {
		return a.actions[name](ctx, args, log)
	}
	if len(a.turn) > 0 {
		log("waiting for another action on this unit to end")
	}
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	a.Log.Info("run action " + name)
	defer a.Wake()
	return a.actions[name](ctx, args, log)
}

// attend runs an action for as long as its caller waits.
func (a *actor) attend(w http.ResponseWriter, r *http.Request, _ Caller) error {
	// A daemon that stops lets the action clean up.
	a.chores.Add(1)
	defer a.chores.Done()
	name, args, err := a.read(w, r)
	if err == nil {
		stream(w, func(log func(string)) (api.Results, error) { return a.run(r.Context(), name, args, log) })
	}
	return err
}
