package kube

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"coven/shared/catalog"
)

// Extras applies the objects of the option extra-manifests, and deletes those that leave it.
type Extras struct {
	typed   kubernetes.Interface
	objects *Objects
}

// extrasManager owns the fields that the extra manifests name. Other fields are
// left to their controllers, of which Coven knows nothing.
const extrasManager = "coven-extra-manifests"

// extrasMark is the annotation on each of their objects.
const extrasMark = "coven/extra-manifests"

var (
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
	crdKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// HoldsData reports whether deleting an object of the kind would take data along.
func HoldsData(kind schema.GroupKind) bool {
	return kind.Group == "snapshot.storage.k8s.io" && kind.Kind != "VolumeSnapshotClass" ||
		slices.Contains([]schema.GroupKind{namespaceKind, crdKind, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}}, kind)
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

// ParseExtras returns the objects of the extra-manifests option: namespaces and
// definitions first, and then the rest as written.
func ParseExtras(text string) ([]Object, error) {
	manifests, err := catalog.ParseManifests(text)
	if err != nil {
		return nil, err
	}
	var first, rest []Object
	for _, m := range manifests {
		o := &unstructured.Unstructured{}
		if o.UnmarshalJSON(m.JSON) != nil {
			return nil, fmt.Errorf("line %d: it is not a Kubernetes object", m.Line)
		}
		// What "kubectl get" prints has these, and they are the API server's.
		for _, field := range []string{"status", "metadata.resourceVersion", "metadata.uid", "metadata.creationTimestamp", "metadata.managedFields"} {
			unstructured.RemoveNestedField(o.Object, strings.Split(field, ".")...)
		}
		if _, _, err := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", "annotations"); err != nil {
			return nil, fmt.Errorf("line %d: the annotations of %s are not a mapping of texts; put each value in quotes", m.Line, Describe(o))
		}
		if err := foldStringData(o); err != nil {
			return nil, fmt.Errorf("line %d: %w", m.Line, err)
		}
		if kind := o.GroupVersionKind().GroupKind(); kind == namespaceKind || kind == crdKind {
			first = append(first, o)
		} else {
			rest = append(rest, o)
		}
	}
	return append(first, rest...), nil
}

// foldStringData writes a Secret as the API stores it. Otherwise a key that is
// taken out of stringData would stay in the Secret.
func foldStringData(o Object) error {
	if o.GroupVersionKind().GroupKind() != (schema.GroupKind{Kind: "Secret"}) || o.Object["stringData"] == nil {
		return nil
	}
	values, _, err := unstructured.NestedStringMap(o.Object, "stringData")
	if o.Object["data"] == nil {
		delete(o.Object, "data")
	}
	for key, value := range values {
		err = cmp.Or(err, unstructured.SetNestedField(o.Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", key))
	}
	if err != nil {
		// The error quotes the value.
		return fmt.Errorf("the data of %s is not a mapping of texts; put each value in quotes", Describe(o))
	}
	delete(o.Object, "stringData")
	return nil
}

// Keep applies the objects, and once all are in place deletes those that
// it applied before and that are no longer among them. Webhooks and the like go
// even while others are not in place. It reports whether there
// was anything to keep or to delete.
func (c Extras) Keep(ctx context.Context, objects []Object, change Changer) (busy bool, err error) {
	inv, err := c.readInventory(ctx)
	if err != nil {
		return len(objects) > 0, err
	}
	busy = len(objects)+len(inv.entries) > 0
	var wanted []entry
	for _, o := range objects {
		e, failure := c.locate(ctx, o)
		if failure == nil {
			wanted = append(wanted, e)
			failure = c.applyExtra(ctx, inv, e, o, change)
		}
		if failure != nil && err == nil {
			err = fmt.Errorf("cannot apply %s: %w", Describe(o), redactRefusal(failure))
		}
	}
	if err != nil {
		// A CustomResourceDefinition may have been deleted or replaced since the mapper cached it.
		c.objects.mapper.ResetWithContext(ctx)
		// A webhook or a quota that has left the manifests may be what refuses the objects. It would then never be pruned.
		gates := slices.DeleteFunc(slices.Clone(inv.entries), func(e entry) bool { return !e.guardsAdmission() || slices.ContainsFunc(objects, e.names) })
		return busy, cmp.Or(c.deleteExtras(ctx, gates, change), err)
	}
	return busy, c.prune(ctx, inv, wanted, change)
}

// locate asks the API where an object belongs: an operator's kinds may have any plural and scope.
func (c Extras) locate(ctx context.Context, o Object) (entry, error) {
	m, err := c.objects.mapping(ctx, o)
	if err != nil {
		return entry{}, err
	}
	e := entry{Group: m.Resource.Group, Version: m.Resource.Version, Kind: o.GetKind(), Resource: m.Resource.Resource, Name: o.GetName()}
	if m.Scope.Name() == meta.RESTScopeNameNamespace {
		e.Namespace = cmp.Or(o.GetNamespace(), metav1.NamespaceDefault)
	}
	return e, nil
}

func managedBy(o Object, name string) bool {
	return slices.ContainsFunc(o.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == name })
}

// ErrOwn refuses an extra manifest for an object that Coven keeps, since each would undo the other.
var ErrOwn = errors.New("it is one of Coven's own objects; take it out, and change an add-on with " + catalog.OptAddonPatches)

func (c Extras) applyExtra(ctx context.Context, inv *inventory, e entry, want Object, change Changer) error {
	want = want.DeepCopy()
	want.SetNamespace(e.Namespace)
	// Without a field to own, an object that is only a name would not show who applied it.
	annotations := map[string]string{extrasMark: "true"}
	maps.Copy(annotations, want.GetAnnotations())
	want.SetAnnotations(annotations)
	r := c.at(e)
	apply := func(dryRun ...string) (Object, error) {
		return r.Apply(ctx, e.Name, want, metav1.ApplyOptions{FieldManager: extrasManager, Force: true, DryRun: dryRun})
	}
	live, err := r.Get(ctx, e.Name, metav1.GetOptions{})
	switch {
	case err != nil && !IsNotFound(err):
		return err
	case err == nil && managedBy(live, manager):
		return ErrOwn
	}
	// The inventory is written first, so that it lists every object that exists.
	if err := inv.record(ctx, e, change); err != nil {
		return err
	}
	what := "create " + e.String()
	if err == nil {
		if would, err := apply(metav1.DryRunAll); err != nil || sameContent(live, would) {
			return err
		}
		what = "apply " + e.String() + ", which differs"
	}
	return change(what, func() error { _, err := apply(); return err })
}

func (c Extras) prune(ctx context.Context, inv *inventory, wanted []entry, change Changer) error {
	surplus := slices.DeleteFunc(slices.Clone(inv.entries), func(e entry) bool { return slices.ContainsFunc(wanted, e.is) })
	if len(surplus) == 0 {
		return nil
	}
	if err := c.deleteExtras(ctx, surplus, change); err != nil {
		return err
	}
	return inv.store(ctx, wanted, "forget the objects that left "+catalog.OptExtraManifests, change)
}

// deleteExtras goes on after a failure, since a later object may be what refuses the deletion.
func (c Extras) deleteExtras(ctx context.Context, entries []entry, change Changer) (first error) {
	for _, e := range slices.Backward(entries) {
		if HoldsData(schema.GroupKind{Group: e.Group, Kind: e.Kind}) {
			continue
		}
		live, err := c.at(e).Get(ctx, e.Name, metav1.GetOptions{})
		// Someone may have made another of that name, or edited the inventory; or it is an add-on by now.
		kept := err != nil || !managedBy(live, extrasManager) || managedBy(live, manager)
		if !kept {
			kept, err = c.ownsClaim(ctx, live)
		}
		if err == nil && !kept {
			options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground), Preconditions: metav1.NewUIDPreconditions(string(live.GetUID()))}
			err = change("delete "+e.String(), func() error { return c.at(e).Delete(ctx, e.Name, options) })
		}
		if err != nil && !IsNotFound(err) {
			first = cmp.Or(first, fmt.Errorf("cannot delete %s: %w", e, err))
		}
	}
	return first
}

var schemaFault = regexp.MustCompile(`(\.[A-Za-z][\w.-]*): (field not declared in schema|expected \w+)`)

var webhookName = regexp.MustCompile(`(failed calling|admission) webhook "[\w.-]+"`)

// redactRefusal rewrites the API's refusal of an object without the values that it quotes, which may be secret.
func redactRefusal(err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || IsNotFound(err) {
		return err
	}
	status := refusal.Status()
	var faults []string
	if details := status.Details; details != nil && apierrors.IsInvalid(err) {
		for _, cause := range details.Causes {
			faults = append(faults, fmt.Sprintf("%s: %s", cause.Field, cause.Type))
		}
	}
	if match := schemaFault.FindString(status.Message); match != "" && isSchemaError(err) {
		faults = append(faults, match)
	}
	if match := webhookName.FindString(status.Message); match != "" {
		faults = append(faults, match)
	}
	cause := cmp.Or(strings.Join(faults, ", "), string(status.Reason), fmt.Sprint("status ", status.Code))
	return fmt.Errorf("the API refuses it (%.300s); see why with kubectl: apply --server-side --dry-run=server -f FILE", cause)
}
