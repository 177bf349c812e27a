package simulation

import (
	"context"
	"errors"
	"iter"
	"runtime/debug"
	"slices"
	"time"
)

// maxDelay is the longest that a call takes. The leader's round has a deadline of about as much.
const maxDelay = 15 * time.Second

var errLost = errors.New("the call got no answer")

// task is one of an agent's goroutines. Only one task runs at a time.
type task struct {
	machine *machine
	name    string
	ctx     context.Context
	// began is the event at which it started. It cannot have seen a fault that came later.
	began  int
	wakeAt time.Time

	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool
}

// crash unwinds a task whose agent has ended.
type crash struct{}

// start begins a task, unless the machine has one of that name.
func (w *world) start(ctx context.Context, m *machine, name string, run func(context.Context)) {
	if slices.ContainsFunc(w.tasks, func(t *task) bool { return t.machine == m && t.name == name }) {
		return
	}
	t := &task{machine: m, name: name, ctx: ctx, began: w.event}
	t.next, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			switch r := recover().(type) {
			case nil, crash:
			case violation:
				panic(r)
			default:
				w.fail("panic: %v\n%s", r, debug.Stack())
			}
		}()
		t.yield = yield
		run(ctx)
	})
	w.tasks = append(w.tasks, t)
}

// resume runs one task up to its next stop, or else starts one.
func (w *world) resume() {
	t := pick(w, w.tasks, func(t *task) bool { return !t.wakeAt.After(w.now) })
	if t == nil {
		w.startWork()
		return
	}
	w.running = t
	if _, more := t.next(); !more {
		w.tasks = slices.DeleteFunc(w.tasks, func(other *task) bool { return other == t })
	}
	w.running = nil
}

func (w *world) endTasks(match func(*task) bool) {
	w.tasks = slices.DeleteFunc(w.tasks, func(t *task) bool {
		if match(t) {
			t.stop()
		}
		return match(t)
	})
}

// pause is a point at which other things may happen, and at which the agent may crash.
func (w *world) pause() {
	t := w.running
	if w.faulty && w.chance(w.delays) {
		t.wakeAt = w.now.Add(time.Duration(w.rand.Int64N(int64(maxDelay))))
	}
	if !t.yield(struct{}{}) {
		panic(crash{})
	}
}

// call makes a remote call. Its request or its answer may be lost, and the answer is old when it arrives.
func call[T any](w *world, effect func() (T, error)) (answer T, err error) {
	ctx := w.running.ctx
	if w.pause(); ctx.Err() != nil || w.faulty && w.rand.IntN(200) == 0 {
		return answer, errLost
	}
	result, err := effect()
	if w.pause(); w.faulty && w.rand.IntN(200) == 0 {
		return answer, errLost
	}
	return result, err
}

// do is call for an effect that has no result.
func (w *world) do(effect func() error) error {
	_, err := call(w, func() (struct{}, error) { return struct{}{}, effect() })
	return err
}

// lock is a mutex on which a task can wait while others run.
type lock struct {
	w      *world
	locked bool
}

func (l *lock) Lock() {
	for l.locked {
		l.w.pause()
	}
	l.locked = true
}

func (l *lock) Unlock() { l.locked = false }
