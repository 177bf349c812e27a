package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// isForeign reports whether someone else made an object: others own fields of it, and Coven owns none.
func isForeign(live Object) bool {
	return !managedBy(live, manager) && slices.ContainsFunc(live.GetManagedFields(), isEdit)
}

// isEdit reports whether a person or their tool wrote the fields.
func isEdit(e metav1.ManagedFieldsEntry) bool {
	return e.Subresource == "" && e.Manager != manager && !controllers.Has(e.Manager)
}

// isUsersDefinition reports whether an object is a CustomResourceDefinition that someone else
// installed, or installed over Coven's, as when they upgrade it.
func isUsersDefinition(live Object) bool {
	return live.GetKind() == CRDKind.Kind && slices.ContainsFunc(live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return isEdit(e) && e.FieldsV1 != nil && bytes.Contains(e.FieldsV1.GetRawBytes(), []byte(`"f:versions"`))
	})
}

// live returns an object as the API has it, or nil if it has none.
func (c *Objects) live(ctx context.Context, o Object) (Object, error) {
	r, err := c.resource(ctx, o)
	if _, unknown := errors.AsType[unknownKindError](err); unknown {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	live, err := r.Get(ctx, o.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

// CheckFree returns a Failure if someone else has installed one of the objects. Their
// CustomResourceDefinitions and Namespaces are no obstacle, since those are shared.
func (c *Objects) CheckFree(ctx context.Context, objects []Object) error {
	for _, o := range objects {
		if o.GetKind() == CRDKind.Kind || o.GetKind() == NamespaceKind.Kind {
			continue
		}
		live, err := c.live(ctx, o)
		if err != nil {
			return err
		}
		if live != nil && isForeign(live) {
			return &Failure{fmt.Errorf("%s exists, and is not Coven's; uninstall yours, or turn the add-on off", Describe(o))}
		}
	}
	return nil
}

// Uninstall deletes an add-on's objects, in the reverse of their order. It leaves those that
// someone else made, each CustomResourceDefinition that still has objects, and its Namespace, in which users may have put theirs.
func (c *Objects) Uninstall(ctx context.Context, objects []Object, change Changer) error {
	var lives []Object
	for _, o := range slices.Backward(objects) {
		live, err := c.live(ctx, o)
		if err != nil {
			return fmt.Errorf("cannot delete %s: %w", Describe(o), err)
		} else if live != nil {
			lives = append(lives, live)
		}
	}
	for _, live := range deletable(lives) {
		if live.GetKind() == CRDKind.Kind {
			if used, err := c.inUse(ctx, live); err != nil {
				return fmt.Errorf("cannot delete %s: %w", Describe(live), err)
			} else if used {
				continue
			}
		}
		if _, err := c.Delete(ctx, []Object{live}, change); err != nil {
			return err
		}
	}
	return nil
}

// deletable picks Coven's own among the live objects of an add-on. An object that has no fields, such as a bare
// ServiceAccount, has no manager either. It counts as Coven's unless the others show that the installation is someone else's.
func deletable(lives []Object) []Object {
	lives = slices.DeleteFunc(slices.Clone(lives), func(o Object) bool { return o.GetKind() == NamespaceKind.Kind || isUsersDefinition(o) })
	theirs := slices.ContainsFunc(lives, isForeign)
	return slices.DeleteFunc(lives, func(o Object) bool { return theirs && !managedBy(o, manager) })
}

// inUse reports whether a CustomResourceDefinition has objects. It reads them in the version that they
// are stored in, which needs no conversion webhook: that is gone by now.
func (c *Objects) inUse(ctx context.Context, definition Object) (bool, error) {
	group, _, _ := unstructured.NestedString(definition.Object, "spec", "group")
	plural, _, _ := unstructured.NestedString(definition.Object, "spec", "names", "plural")
	stored, _, _ := unstructured.NestedStringSlice(definition.Object, "status", "storedVersions")
	if len(stored) != 1 {
		return true, nil
	}
	list, err := c.dynamic.Resource(schema.GroupVersionResource{Group: group, Version: stored[0], Resource: plural}).List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsNotFound(err) {
		// The version is not served, so nothing shows that it has no objects.
		return true, nil
	}
	return err != nil || len(list.Items) > 0, err
}
