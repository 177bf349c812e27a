package enforcer

import (
	"context"
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const policiesResource = "networkpolicies"

// clients call the two API groups that the enforcer needs. The typed clients would link every other group
// into the agent, and cost each of a node's processes the memory.
type clients struct{ core, networking *rest.RESTClient }

func newClients(config rest.Config) (c clients, err error) {
	scheme := runtime.NewScheme()
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.ContentType, config.QPS = runtime.ContentTypeProtobuf, -1
	group := func(path string, version schema.GroupVersion, kinds ...runtime.Object) (*rest.RESTClient, error) {
		scheme.AddKnownTypes(version, kinds...)
		metav1.AddToGroupVersion(scheme, version)
		config.APIPath, config.GroupVersion = path, &version
		return rest.RESTClientFor(&config)
	}
	c.core, err = group("/api", corev1.SchemeGroupVersion, &corev1.Pod{}, &corev1.PodList{}, &corev1.Namespace{}, &corev1.NamespaceList{}, &corev1.Event{})
	if err == nil {
		c.networking, err = group("/apis", networkingv1.SchemeGroupVersion, &networkingv1.NetworkPolicy{}, &networkingv1.NetworkPolicyList{})
	}
	return c, err
}

// objects is what is known of one kind.
type objects[T any] struct {
	// items is nil until the kind has been listed.
	items map[types.NamespacedName]T
	// version is the resource version of the newest change.
	version string
	// err is why the API cannot be watched, and failingSince since when.
	err          error
	failingSince time.Time
}

// apiObject is a pointer to one of the API's types.
type apiObject interface {
	runtime.Object
	metav1.Object
}

// store takes a reflector's objects, and keeps only what parse makes of them.
type store[O apiObject, T any] struct {
	known *known
	into  *objects[T]
	parse func(O) T
}

// parsed is an object on its way into a store.
type parsed[T any] struct {
	name    types.NamespacedName
	version string
	value   T
}

func (s store[O, T]) transform(object any) parsed[T] {
	if p, done := object.(parsed[T]); done {
		return p
	}
	o := object.(O)
	return parsed[T]{types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}, o.GetResourceVersion(), s.parse(o)}
}

// Transformer has a streamed list parsed as it arrives, so that it is never in memory whole.
func (s store[O, T]) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.transform(object), nil }
}

func (s store[O, T]) Add(object any) error {
	p := s.transform(object)
	s.known.update(func() {
		// Most changes to a pod are of no concern to a policy.
		if old, has := s.into.items[p.name]; !has || !reflect.DeepEqual(old, p.value) {
			s.into.items[p.name] = p.value
			s.known.revision++
		}
		s.into.version = p.version
	})
	return nil
}

func (s store[O, T]) Update(object any) error { return s.Add(object) }

func (s store[O, T]) Delete(object any) error {
	p := s.transform(object)
	s.known.update(func() {
		delete(s.into.items, p.name)
		s.into.version = p.version
		s.known.revision++
	})
	return nil
}

func (s store[O, T]) Replace(list []any, version string) error {
	items := make(map[types.NamespacedName]T, len(list))
	for _, object := range list {
		p := s.transform(object)
		items[p.name] = p.value
	}
	s.known.update(func() {
		s.into.items, s.into.version = items, version
		s.known.revision++
	})
	return nil
}

func (store[O, T]) Resync() error { return nil }

// follow keeps the store up to date until ctx ends.
func (s store[O, T]) follow(ctx context.Context, client *rest.RESTClient, resource string, example O) {
	source := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	noted := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContext(ctx, options)
			s.note(resource, err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := source.WatchWithContext(ctx, options)
			s.note(resource, err)
			return events, err
		},
	}
	// New pods wait for the watch, so it is retried sooner than a controller's.
	backoff := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Cap: 2 * time.Second, Steps: 10, Jitter: 0.5}
	cache.NewReflectorWithOptions(noted, example, s, cache.ReflectorOptions{Name: resource, Backoff: &backoff}).RunWithContext(ctx)
}

func (s store[O, T]) note(resource string, err error) {
	if err != nil {
		err = fmt.Errorf("cannot watch %s: %w", resource, err)
	}
	s.known.update(func() {
		if s.into.err == nil {
			s.into.failingSince = time.Now()
		}
		s.into.err = err
	})
}
