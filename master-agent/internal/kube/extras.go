package kube

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"coven/shared/catalog"
)

// Extras makes the calls for the objects of the extra manifests, and for their inventories.
type Extras struct {
	typed    kubernetes.Interface
	metadata metadata.Interface
	objects  *Objects
}

// extrasManager owns the fields that the extra manifests name. Other fields are left to their controllers,
// of which Coven knows nothing. All sets share it, so an object that moves between them does not change.
const extrasManager = "coven-extra-manifests"

// extrasMark is the annotation on each of their objects.
const extrasMark = "coven/extra-manifests"

// The kinds that other objects need first.
var (
	NamespaceKind = schema.GroupKind{Kind: "Namespace"}
	CRDKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// HoldsData reports whether deleting an object of the kind would take data along.
func HoldsData(kind schema.GroupKind) bool {
	return kind.Group == "snapshot.storage.k8s.io" && kind.Kind != "VolumeSnapshotClass" ||
		slices.Contains([]schema.GroupKind{NamespaceKind, CRDKind, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}}, kind)
}

// ErrOwn refuses an extra manifest for an object that Coven keeps, since each would undo the other.
var ErrOwn = errors.New("it is one of Coven's own objects; take it out, and change an add-on with " + catalog.OptAddonPatches)

// Locate asks the API where an object belongs: an operator's kinds may have any plural and scope.
func (c Extras) Locate(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (Entry, error) {
	o := &unstructured.Unstructured{}
	o.SetGroupVersionKind(kind)
	m, err := c.objects.mapping(ctx, o)
	if err != nil {
		return Entry{}, err
	}
	e := Entry{Group: m.Resource.Group, Version: m.Resource.Version, Kind: kind.Kind, Resource: m.Resource.Resource, Name: name}
	if m.Scope.Name() == meta.RESTScopeNameNamespace {
		e.Namespace = cmp.Or(namespace, metav1.NamespaceDefault)
	}
	return e, nil
}

func (c Extras) at(e Entry) dynamic.ResourceInterface {
	return c.objects.dynamic.Resource(e.resource()).Namespace(e.Namespace)
}

// Versions returns the resource versions of those objects that it can find. It lists only metadata, from
// the API server's cache, so it costs little however large the objects are.
func (c Extras) Versions(ctx context.Context, entries []Entry) map[Entry]string {
	// A collection is an entry with no name.
	collections := map[Entry][]string{}
	for _, e := range entries {
		name := e.Name
		e.Name = ""
		collections[e] = append(collections[e], name)
	}
	versions := map[Entry]string{}
	for e, names := range collections {
		options := metav1.ListOptions{ResourceVersion: "0"}
		if len(names) == 1 {
			options.FieldSelector = fields.OneTermEqualSelector("metadata.name", names[0]).String()
		}
		listing, cancel := context.WithTimeout(ctx, Timeout)
		list, err := c.metadata.Resource(e.resource()).Namespace(e.Namespace).List(listing, options)
		// The caller applies an object that has no version here, and so learns of the failure.
		if cancel(); err != nil {
			continue
		}
		for _, item := range list.Items {
			e.Name = item.Name
			versions[e] = item.ResourceVersion
		}
	}
	return versions
}

func managedBy(o Object, name string) bool {
	return slices.ContainsFunc(o.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == name })
}

// Apply gives the live object the fields of want, which it may change. It returns a resource version that has them.
func (c Extras) Apply(ctx context.Context, e Entry, want Object, change Changer) (version string, err error) {
	want.SetNamespace(e.Namespace)
	// Without a field to own, an object that is only a name would not show who applied it.
	annotations := map[string]string{extrasMark: "true"}
	maps.Copy(annotations, want.GetAnnotations())
	want.SetAnnotations(annotations)
	apply := func(dryRun ...string) (Object, error) {
		return c.at(e).Apply(ctx, e.Name, want, metav1.ApplyOptions{FieldManager: extrasManager, Force: true, DryRun: dryRun})
	}
	what := "create " + e.String()
	switch live, err := c.at(e).Get(ctx, e.Name, metav1.GetOptions{}); {
	case IsNotFound(err):
	case err != nil:
		return "", err
	// An add-on gives way to a CustomResourceDefinition that the operator installs over its own.
	case managedBy(live, manager) && live.GetKind() != CRDKind.Kind:
		return "", ErrOwn
	default:
		leaveToControllers(want, live)
		if would, err := apply(metav1.DryRunAll); err != nil || sameContent(live, would) {
			return live.GetResourceVersion(), err
		}
		what = "apply " + e.String() + ", which differs"
	}
	err = change(what, func() error {
		applied, err := apply()
		if err == nil {
			version = applied.GetResourceVersion()
		} else if IsNotFound(err) {
			// A CustomResourceDefinition may have been deleted or replaced since the mapper cached it.
			c.objects.mapper.ResetWithContext(ctx)
		}
		return err
	})
	return version, err
}

// Delete deletes an object that the extra manifests made, unless data would go with it. If finalizers
// hold the object, it returns since when it is being deleted.
func (c Extras) Delete(ctx context.Context, e Entry, change Changer) (finalizing time.Time, err error) {
	if HoldsData(e.ID().GroupKind) {
		return finalizing, nil
	}
	live, err := c.at(e).Get(ctx, e.Name, metav1.GetOptions{})
	// Someone may have made another of that name, or edited the inventory; or it is an add-on by now.
	kept := err != nil || !managedBy(live, extrasManager) || managedBy(live, manager)
	if !kept && live.GetDeletionTimestamp() != nil {
		return live.GetDeletionTimestamp().Time, nil
	}
	if !kept {
		kept, err = c.ownsClaim(ctx, live)
	}
	if err == nil && !kept {
		options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground), Preconditions: metav1.NewUIDPreconditions(string(live.GetUID()))}
		err = change("delete "+e.String(), func() error { return c.at(e).Delete(ctx, e.Name, options) })
		if err == nil && len(live.GetFinalizers()) > 0 {
			finalizing = time.Now()
		}
	}
	if IsNotFound(err) {
		err = nil
	}
	return finalizing, err
}

// ownsClaim reports whether a PersistentVolumeClaim would be collected with the object.
func (c Extras) ownsClaim(ctx context.Context, o Object) (bool, error) {
	claims, err := c.typed.CoreV1().PersistentVolumeClaims(o.GetNamespace()).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(claims.Items, func(claim corev1.PersistentVolumeClaim) bool {
		return slices.ContainsFunc(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == o.GetUID() })
	}), nil
}
