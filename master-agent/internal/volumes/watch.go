package volumes

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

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
		if shouldReport(ctx, err) && !failing {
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
