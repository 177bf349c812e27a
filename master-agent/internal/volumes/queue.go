package volumes

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// queue reconciles the objects of one kind, and retries failures with a back-off.
type queue struct {
	workqueue.TypedRateLimitingInterface[cache.ObjectName]
	log  *slog.Logger
	kind string
	sync func(context.Context, cache.ObjectName) error

	mu sync.Mutex
	// logged is the last failure of each object, so that it is logged once.
	logged map[cache.ObjectName]string
}

func newQueue(log *slog.Logger, kind string, sync func(context.Context, cache.ObjectName) error) *queue {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](firstRetry, lastRetry)
	return &queue{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(limiter),
		log:                        log, kind: kind, sync: sync, logged: map[cache.ObjectName]string{},
	}
}

// changed queues an object. One that is failing keeps its back-off, because the change may be this controller's
// own report of the failure.
func (q *queue) changed(name cache.ObjectName) {
	if q.NumRequeues(name) > 0 {
		q.AddAfter(name, lastRetry)
		return
	}
	q.Add(name)
}

func (q *queue) run(ctx context.Context) {
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for name, closed := q.Get(); !closed && ctx.Err() == nil; name, closed = q.Get() {
				q.pass(ctx, name)
				q.Done(name)
			}
		})
	}
	<-ctx.Done()
	q.ShutDown()
	group.Wait()
}

func (q *queue) pass(ctx context.Context, name cache.ObjectName) {
	bounded, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	err := q.sync(bounded, name)

	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil {
		q.Forget(name)
		delete(q.logged, name)
		return
	}
	q.AddRateLimited(name)
	if shouldReport(ctx, err) && q.logged[name] != err.Error() {
		q.logged[name] = err.Error()
		q.log.Warn("storage is held up", q.kind, name.String(), "cause", err)
	}
}

// shouldReport is false for errors that are routine: a cancellation when leadership ends, and a conflict with
// another writer.
func shouldReport(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !apierrors.IsConflict(err)
}

const (
	rewatchAfter = 2 * time.Second
	// watchTimeout ends a watch that has gone quiet without closing.
	watchTimeout = 10 * time.Minute
)

type watchFunc func(context.Context, metav1.ListOptions) (watch.Interface, error)

// watchInto queues each object that is due, at the start and whenever it changes, until ctx ends. A watch with no
// resource version starts with all existing objects, so no list or cache is needed.
func watchInto[Object metav1.Object](ctx context.Context, open watchFunc, to *queue, due func(Object) bool) {
	var failing bool
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := watchOnce(ctx, open, func(o Object) {
			if due(o) {
				to.changed(cache.MetaObjectToName(o))
			}
		})
		// The kinds of snapshots exist only once their add-on has run.
		if err = unlessGone(err); shouldReport(ctx, err) && !failing {
			to.log.Warn("cannot watch for storage work", "kind", to.kind, "cause", err)
		}
		failing = err != nil
	}, rewatchAfter)
}

func watchOnce[Object metav1.Object](ctx context.Context, open watchFunc, see func(Object)) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	w, err := open(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	defer w.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case event, more := <-w.ResultChan():
			if !more || ctx.Err() != nil {
				return nil
			}
			if event.Type == watch.Error {
				return apierrors.FromObject(event.Object)
			}
			// Finalizers keep an object until its work is done, so a deleted object needs none.
			if o, ok := event.Object.(Object); ok && event.Type != watch.Deleted {
				see(o)
			}
		}
	}
}
