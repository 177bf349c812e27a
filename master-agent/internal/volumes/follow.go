package volumes

import (
	"context"
	"math"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// source is the part of a typed client that yields objects.
type source[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// follow queues each object that is due, now and whenever it changes, until ctx ends.
func follow[Object metav1.Object, List runtime.Object](ctx context.Context, client kubernetes.Interface, from source[List], to *queue, due func(Object) bool) {
	objects := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return from.List(ctx, o) },
		WatchFuncWithContext: from.Watch,
	}, client)
	var example Object
	cache.NewReflectorWithOptions(objects, example, sieve[Object]{to, due}, cache.ReflectorOptions{
		Name:    "storage " + to.kind + "s",
		Backoff: &wait.Backoff{Duration: firstRetry, Factor: 2, Steps: math.MaxInt32, Cap: lastRetry},
	}).RunWithContext(ctx)
}

// sieve is a reflector's store that stores nothing.
type sieve[Object metav1.Object] struct {
	queue *queue
	due   func(Object) bool
}

func (s sieve[Object]) Add(item any) error {
	if o, ok := item.(Object); ok && s.due(o) {
		s.queue.changed(cache.MetaObjectToName(o))
	}
	return nil
}

func (s sieve[Object]) Replace(items []any, _ string) error {
	for _, item := range items {
		if err := s.Add(item); err != nil {
			return err
		}
	}
	return nil
}

func (s sieve[Object]) Update(item any) error { return s.Add(item) }

// Delete has nothing to do: finalizers keep an object until its work is done.
func (sieve[Object]) Delete(any) error { return nil }

func (sieve[Object]) Resync() error { return nil }
