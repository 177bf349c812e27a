package kube

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
)

// Objects applies and deletes objects of any kind. It asks the API's discovery which resource serves a kind.
type Objects struct {
	dynamic dynamic.Interface
	mapper  *restmapper.DeferredDiscoveryRESTMapper
}

func newObjects(untyped dynamic.Interface, kinds discovery.DiscoveryInterfaceWithContext) *Objects {
	return &Objects{untyped, restmapper.NewDeferredDiscoveryRESTMapperWithContext(memory.NewMemCacheClientWithContext(kinds))}
}

// unknownKindError means that the API does not serve an object's kind.
type unknownKindError struct{ kind, apiVersion string }

func (e unknownKindError) Error() string {
	return fmt.Sprintf("the API has no kind %s in %s; check both, or add its CustomResourceDefinition", e.kind, e.apiVersion)
}

// mapping returns the resource and the scope of an object's kind.
func (c *Objects) mapping(ctx context.Context, o Object) (*meta.RESTMapping, error) {
	// The mapper holds a lock while it asks, so a slow call would hold up every other caller.
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	kind := o.GroupVersionKind()
	m, err := c.mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		// The kind's CustomResourceDefinition may be newer than the mapper's cache.
		c.mapper.ResetWithContext(ctx)
		m, err = c.mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
	}
	if meta.IsNoMatchError(err) {
		return nil, unknownKindError{kind.Kind, o.GetAPIVersion()}
	}
	return m, err
}

func (c *Objects) resource(ctx context.Context, o Object) (dynamic.ResourceInterface, error) {
	m, err := c.mapping(ctx, o)
	if err != nil {
		return nil, err
	}
	if m.Scope.Name() == meta.RESTScopeNameRoot {
		return c.dynamic.Resource(m.Resource), nil
	}
	return c.dynamic.Resource(m.Resource).Namespace(o.GetNamespace()), nil
}
