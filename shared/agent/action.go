package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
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
	a.log.Info("run action "+name, "by", StampOf(ctx).By)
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

const (
	keptTasks = 20
	keptLines = 1000
)

// tasks runs actions in the background. Each is stored as it starts and as it
// ends, so a stored task with no outcome that is not running was cut short by a restart.
type tasks struct {
	runner *actionRunner
	jobs   *Jobs
	unit   ledger.Unit
	log    *slog.Logger
	dir    string

	mu      sync.Mutex
	running map[int]*runningTask
}

type runningTask struct {
	api.Task
	cancel context.CancelFunc
}

func (t *tasks) routes() []Route {
	return []Route{
		{"POST " + api.TasksPath + "{name}", Operators, t.start},
		{"GET " + api.TasksPath + "{number}", Operators, t.show(func(*runningTask) {})},
		{"DELETE " + api.TasksPath + "{number}", Operators, t.show(func(j *runningTask) { j.Cancelled = true; j.cancel() })},
	}
}

func (t *tasks) path(number int) string { return filepath.Join(t.dir, strconv.Itoa(number)+".json") }

// stored lists the tasks' numbers in order. It starts with zero, so it is never empty.
func (t *tasks) stored() []int {
	numbers := []int{0}
	// Until the first task there is no folder.
	entries, _ := os.ReadDir(t.dir)
	for _, entry := range entries {
		if n, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".json")); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func (t *tasks) start(w http.ResponseWriter, r *http.Request, _ Caller) error {
	name, args, err := t.runner.read(w, r)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.running) >= keptTasks {
		return api.Errorf(http.StatusConflict, "%d tasks are waiting on %s; let them end, or cancel some", len(t.running), t.unit)
	}
	numbers := t.stored()
	j := &runningTask{Task: api.Task{Number: slices.Max(numbers) + 1, Action: name, Started: time.Now().UTC()}}
	if err := host.Save(t.path(j.Number), j.Task); err != nil {
		return err
	}
	for _, old := range numbers[:max(0, len(numbers)-keptTasks+1)] {
		// The next task tries again.
		_ = os.Remove(t.path(old))
	}
	var ctx context.Context
	ctx, j.cancel = context.WithCancel(context.WithValue(t.jobs.daemon, callKey{}, r.Context().Value(callKey{})))
	t.running[j.Number] = j
	t.jobs.running.Go(func() {
		defer j.cancel()
		t.end(j, api.OutcomeOf(t.runner.run(ctx, name, args, func(line string) { t.note(j, line) })))
	})
	return json.NewEncoder(w).Encode(j.Task)
}

func (t *tasks) note(j *runningTask, line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if j.Log = append(j.Log, api.Event{Time: time.Now().UTC(), Log: line}); len(j.Log) > keptLines {
		j.Log, j.Dropped = j.Log[1:], j.Dropped+1
	}
}

func (t *tasks) end(j *runningTask, outcome api.Outcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	j.Outcome, j.Ended, j.Cancelled = &outcome, time.Now().UTC(), j.Cancelled || t.jobs.daemon.Err() != nil
	if err := host.Save(t.path(j.Number), j.Task); err != nil {
		t.log.Error("the outcome of a task is lost", "task", j.Number, "error", err)
	}
	delete(t.running, j.Number)
}

// show answers with a task. If the task is running, f is applied to it first.
func (t *tasks) show(f func(*runningTask)) Handler {
	return func(w http.ResponseWriter, r *http.Request, _ Caller) error {
		number, err := strconv.Atoi(r.PathValue("number"))
		if err != nil {
			return api.Errorf(http.StatusBadRequest, "a task is named by its number")
		}
		task, err := t.find(number, f)
		if errors.Is(err, fs.ErrNotExist) {
			return api.Errorf(http.StatusNotFound, "%s has no such task; it keeps the last %d that ran in the background", t.unit, keptTasks)
		} else if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(task)
	}
}

func (t *tasks) find(number int, f func(*runningTask)) (api.Task, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if number == 0 {
		number = slices.Max(t.stored())
	}
	if j := t.running[number]; j != nil {
		f(j)
		return j.Task, nil
	}
	task, err := host.Load[api.Task](t.path(number))
	if task.Outcome == nil {
		task.Cancelled, task.Outcome = true, &api.Outcome{Failure: "it was cut short when the agent stopped"}
	}
	return task, err
}
