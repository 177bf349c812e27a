package agent

import (
	"context"
	"encoding/json"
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
	results, err := run(func(line string) { send(api.Event{Log: line}) })
	outcome := api.Outcome{Results: results}
	if err != nil {
		outcome.Failure = err.Error()
	}
	send(api.Event{Outcome: &outcome})
}

// actionHandler runs one action at a time, as Juju does.
func (u *Unit) actionHandler(actions map[string]Action) Handler {
	turn := make(chan struct{}, 1)
	return func(w http.ResponseWriter, r *http.Request, _ Caller) error {
		declared, err := catalog.ForRole(u.Role).FindAction(r.PathValue("name"))
		if err != nil {
			return api.Errorf(http.StatusNotFound, "%v", err)
		}
		args, err := decode[catalog.Args](w, r)
		if err != nil {
			return err
		}
		if args, err = declared.Complete(args); err != nil {
			return api.Errorf(http.StatusBadRequest, "%v", err)
		}
		stream(w, func(log func(string)) (api.Results, error) {
			if len(turn) > 0 {
				log("waiting for another action on this unit to end")
			}
			select {
			case turn <- struct{}{}:
				defer func() { <-turn }()
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
			u.Log.Info("run action " + declared.Name)
			defer u.Wake()
			return actions[declared.Name](r.Context(), args, log)
		})
		return nil
	}
}
