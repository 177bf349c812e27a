package kube

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/util/csaupgrade"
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

// Object is a Kubernetes object of any kind.
type Object = *unstructured.Unstructured

// Describe names an object by its kind, namespace and name.
func Describe(o Object) string { return o.GetKind() + " " + path.Join(o.GetNamespace(), o.GetName()) }

// Apply makes the live object match want: it restores what was changed, and
// takes away what was added.
func (c *Objects) Apply(ctx context.Context, want Object, change Changer) error {
	if err := c.apply(ctx, want, change); err != nil {
		return fmt.Errorf("cannot apply %s: %w", Describe(want), err)
	}
	return nil
}

func (c *Objects) apply(ctx context.Context, want Object, change Changer) error {
	r, err := c.resource(ctx, want)
	if err != nil {
		return err
	}
	if want, err = yieldDefault(ctx, r, want); err != nil {
		return err
	}
	name := want.GetName()
	apply := func(dryRun ...string) (Object, error) {
		return r.Apply(ctx, name, want, metav1.ApplyOptions{FieldManager: manager, Force: true, DryRun: dryRun})
	}
	live, err := r.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return change("create "+Describe(want), func() error { _, err := apply(); return err })
	} else if err != nil {
		return err
	}
	// Someone else's definition may be newer, and their objects may depend on that.
	if isUsersDefinition(live) {
		return nil
	}
	takeOver, err := takeOverPatch(live)
	if err != nil {
		return err
	}
	if takeOver == nil {
		if would, err := apply(metav1.DryRunAll); err != nil || sameContent(live, would) {
			return err
		}
	}
	return change("apply "+Describe(want)+", which differs", func() error {
		if takeOver != nil {
			if _, err := r.Patch(ctx, name, types.JSONPatchType, takeOver, metav1.PatchOptions{}); err != nil {
				return err
			}
		}
		_, err := apply()
		return err
	})
}

// CertificateManager owns the certificate in an add-on's Secret.
const CertificateManager = "coven-certificate"

// controllers are the managers whose fields do not count as people's edits. The last is "kubectl rollout restart".
var controllers = sets.New(reloadManager, CertificateManager, "kube-controller-manager", "kubectl-rollout")

// takeOverPatch hands Coven the fields that people's edits own, so that the next
// apply drops those it does not want. It is nil if there are none.
func takeOverPatch(live Object) ([]byte, error) {
	editors := sets.New[string]()
	entries := live.GetManagedFields()
	for i, e := range entries {
		if isEdit(e) {
			editors.Insert(e.Manager)
			// csaupgrade takes over from updates only.
			entries[i].Operation = metav1.ManagedFieldsOperationUpdate
		}
	}
	if len(editors) == 0 {
		return nil, nil
	}
	live = live.DeepCopy()
	live.SetManagedFields(entries)
	return csaupgrade.UpgradeManagedFieldsPatch(live, editors, manager)
}

func sameContent(a, b Object) bool {
	content := func(o Object) Object {
		o = o.DeepCopy()
		o.SetManagedFields(nil)
		o.SetResourceVersion("")
		// The controllers may have written these between two reads.
		unstructured.RemoveNestedField(o.Object, "status")
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations", "deployment.kubernetes.io/revision")
		if len(o.GetAnnotations()) == 0 {
			o.SetAnnotations(nil)
		}
		return o
	}
	return reflect.DeepEqual(content(a), content(b))
}

// Delete deletes those of the objects that exist, and reports whether any did.
func (c *Objects) Delete(ctx context.Context, objects []Object, change Changer) (existed bool, err error) {
	for _, o := range objects {
		r, err := c.resource(ctx, o)
		if _, unknown := errors.AsType[unknownKindError](err); unknown {
			continue
		}
		if err == nil {
			_, err = r.Get(ctx, o.GetName(), metav1.GetOptions{})
		}
		if err == nil {
			existed = true
			err = change("delete "+Describe(o), func() error { return r.Delete(ctx, o.GetName(), metav1.DeleteOptions{}) })
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return existed, fmt.Errorf("cannot delete %s: %w", Describe(o), err)
		}
	}
	return existed, nil
}

// read decodes the live state of an object into a struct.
func (c *Objects) read(ctx context.Context, o Object, into any) error {
	r, err := c.resource(ctx, o)
	if err != nil {
		return err
	}
	live, err := r.Get(ctx, o.GetName(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, into)
}
