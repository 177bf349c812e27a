package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	inventoryName = "coven-extra-manifests"
	inventoryKey  = "objects.json"
)

// entry says where an object of the extra manifests is.
type entry struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Kind      string `json:"kind"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (e entry) String() string { return e.Kind + " " + path.Join(e.Namespace, e.Name) }

// is holds for one object in two versions of its API.
func (e entry) is(other entry) bool {
	e.Version = other.Version
	return e == other
}

// names reports whether the entry is that of an object in a manifest.
func (e entry) names(o Object) bool {
	kind := o.GroupVersionKind()
	return kind.Group == e.Group && kind.Kind == e.Kind && o.GetName() == e.Name &&
		(e.Namespace == "" || e.Namespace == cmp.Or(o.GetNamespace(), metav1.NamespaceDefault))
}

// guardsAdmission reports whether the object can have the API refuse others.
func (e entry) guardsAdmission() bool {
	return e.Group == "admissionregistration.k8s.io" || e.Group == "" && (e.Kind == "ResourceQuota" || e.Kind == "LimitRange")
}

func (c Extras) at(e entry) dynamic.ResourceInterface {
	return c.objects.dynamic.Resource(schema.GroupVersionResource{Group: e.Group, Version: e.Version, Resource: e.Resource}).Namespace(e.Namespace)
}

// inventory lists what the extra manifests made. It is a ConfigMap, so it goes
// with the objects through a change of leader and a restore.
type inventory struct {
	api     typedcorev1.ConfigMapInterface
	live    *corev1.ConfigMap
	entries []entry
}

func (c Extras) readInventory(ctx context.Context) (*inventory, error) {
	inv := &inventory{api: c.typed.CoreV1().ConfigMaps(metav1.NamespaceSystem)}
	live, err := inv.api.Get(ctx, inventoryName, metav1.GetOptions{})
	if IsNotFound(err) {
		inv.live = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: inventoryName}}
		return inv, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read ConfigMap kube-system/%s: %w", inventoryName, err)
	}
	inv.live = live
	if err := json.Unmarshal([]byte(live.Data[inventoryKey]), &inv.entries); err != nil {
		return nil, fmt.Errorf("ConfigMap kube-system/%s is damaged: %w; delete it", inventoryName, err)
	}
	return inv, nil
}

func (inv *inventory) record(ctx context.Context, e entry, change Changer) error {
	if slices.Contains(inv.entries, e) {
		return nil
	}
	return inv.store(ctx, append(slices.DeleteFunc(slices.Clone(inv.entries), e.is), e), "note "+e.String(), change)
}

// store fails if another master has written since the inventory was read.
func (inv *inventory) store(ctx context.Context, entries []entry, what string, change Changer) error {
	data, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	return change(what, func() (err error) {
		next := inv.live.DeepCopy()
		next.Data = map[string]string{inventoryKey: string(data)}
		if next.ResourceVersion == "" {
			next, err = inv.api.Create(ctx, next, metav1.CreateOptions{FieldManager: manager})
		} else {
			next, err = inv.api.Update(ctx, next, metav1.UpdateOptions{FieldManager: manager})
		}
		if err != nil {
			return fmt.Errorf("cannot write ConfigMap kube-system/%s: %w", inventoryName, err)
		}
		inv.live, inv.entries = next, entries
		return nil
	})
}
