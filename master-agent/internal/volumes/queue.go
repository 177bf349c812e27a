package volumes

import (
	"context"
	"log/slog"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
