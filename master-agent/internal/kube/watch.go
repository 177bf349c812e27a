package kube

import (
	"cmp"
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Keeper keeps objects in place. Between Run's start and end it watches each
// object that it applied, and asks the API again only when that has changed.
type Keeper struct {
	objects *Objects
	wake    func()

	mu      sync.Mutex
	watched map[string]*watched
	start   func(Object, *watched)
}

type watched struct {
	// good is what was last applied; nil after any event.
	good   Object
	events int
}

// NewKeeper makes a keeper that calls wake when an object needs another look.
func NewKeeper(objects *Objects, wake func()) *Keeper { return &Keeper{objects: objects, wake: wake} }

// Run watches until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var informers sync.WaitGroup
	k.mu.Lock()
	k.watched = map[string]*watched{}
	k.start = func(o Object, w *watched) { informers.Go(func() { k.watch(ctx, o, w) }) }
	k.mu.Unlock()
	<-ctx.Done()
	k.mu.Lock()
	k.watched, k.start = nil, nil
	k.mu.Unlock()
	informers.Wait()
}

func (k *Keeper) watch(ctx context.Context, o Object, w *watched) {
	r, err := k.objects.resource(ctx, o)
	if err != nil {
		// The next Keep applies the object again, and starts another watch.
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.watched, Describe(o))
		return
	}
	only := func(options metav1.ListOptions) metav1.ListOptions {
		// Whether a class is the default depends on the other classes too.
		if defaultMark(o) == "" {
			options.FieldSelector = "metadata.name=" + o.GetName()
		}
		return options
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: reconnecting(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return r.List(ctx, only(o)) },
			WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
				return r.Watch(ctx, only(o))
			},
		}),
		Handler: onAnyEvent(func() {
			k.mu.Lock()
			w.good = nil
			w.events++
			k.mu.Unlock()
			k.wake()
		}),
	})
	informer.RunWithContext(ctx)
}

// Keep applies the objects in order. One that fails does not hold up the rest.
func (k *Keeper) Keep(ctx context.Context, objects []Object, change Changer) error {
	var first error
	for _, o := range objects {
		k.mu.Lock()
		w := k.watched[Describe(o)]
		if w == nil {
			if w = new(watched); k.start != nil {
				k.watched[Describe(o)] = w
				k.start(o, w)
			}
		}
		before := *w
		k.mu.Unlock()
		if before.good == o || before.good != nil && sameContent(before.good, o) {
			continue
		}
		err := k.objects.Apply(ctx, o, change)
		k.mu.Lock()
		if err == nil && w.events == before.events {
			w.good = o
		}
		k.mu.Unlock()
		first = cmp.Or(first, err)
	}
	return first
}
