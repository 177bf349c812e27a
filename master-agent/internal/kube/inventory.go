package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"coven/shared/catalog"
)

const (
	// inventoryPrefix and a set's option make the name of its inventory.
	inventoryPrefix = "coven-"
	inventoryLabel  = "coven/inventory"
	// A list that is longer than maxPlainBytes is compressed, since a ConfigMap holds 1 MiB.
	plainKey, compressedKey = "objects.json", "objects.json.gz"
	maxPlainBytes           = 512 << 10
)

// Entry says where an object of the extra manifests is.
type Entry struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Kind      string `json:"kind"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (e Entry) String() string { return e.Kind + " " + path.Join(e.Namespace, e.Name) }

// ID is the same for one object in two versions of its API.
func (e Entry) ID() catalog.ObjectID {
	return catalog.IDOf(schema.GroupKind{Group: e.Group, Kind: e.Kind}, e.Namespace, e.Name)
}

func (e Entry) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: e.Group, Version: e.Version, Resource: e.Resource}
}

// Inventory lists what one set of extra manifests made. It is a ConfigMap, so it goes
// with the objects through a change of leader and a restore.
type Inventory struct {
	// Set is the name of the set's option.
	Set string
	// Version is that of the ConfigMap, and is empty if there is none.
	Version string
	Entries []Entry
}

// Inventories names the sets that have an inventory.
func (c Extras) Inventories(ctx context.Context) (sets []string, err error) {
	configMaps := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(metav1.NamespaceSystem)
	// The inventory of an earlier Coven has no label.
	for _, options := range []metav1.ListOptions{{LabelSelector: inventoryLabel}, {FieldSelector: "metadata.name=" + inventoryPrefix + catalog.OptExtraManifests}} {
		list, err := configMaps.List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("cannot list the inventories: %w", err)
		}
		for _, item := range list.Items {
			if set := strings.TrimPrefix(item.Name, inventoryPrefix); catalog.IsSet(set) {
				sets = append(sets, set)
			}
		}
	}
	return sets, nil
}

// ReadInventory returns a set's inventory, which is empty if it has none.
func (c Extras) ReadInventory(ctx context.Context, set string) (Inventory, error) {
	name := inventoryPrefix + set
	live, err := c.typed.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if IsNotFound(err) {
		return Inventory{Set: set}, nil
	} else if err != nil {
		return Inventory{}, fmt.Errorf("cannot read ConfigMap kube-system/%s: %w", name, err)
	}
	entries, err := decodeEntries(live)
	if err != nil {
		return Inventory{}, fmt.Errorf("ConfigMap kube-system/%s is damaged: %w; delete it", name, err)
	}
	return Inventory{set, live.ResourceVersion, entries}, nil
}

// StoreInventory writes an inventory, or deletes an empty one, and returns its new version.
// It fails if another master has written since the inventory was read.
func (c Extras) StoreInventory(ctx context.Context, inv Inventory) (version string, err error) {
	name, configMaps := inventoryPrefix+inv.Set, c.typed.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	next := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: inv.Version, Labels: map[string]string{inventoryLabel: "true"}}}
	switch err = encodeEntries(next, inv.Entries); {
	case err != nil:
	case len(inv.Entries) == 0:
		next.ResourceVersion = ""
		err = configMaps.Delete(ctx, name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &inv.Version}})
	case inv.Version == "":
		next, err = configMaps.Create(ctx, next, metav1.CreateOptions{FieldManager: manager})
	default:
		next, err = configMaps.Update(ctx, next, metav1.UpdateOptions{FieldManager: manager})
	}
	if err != nil {
		return "", fmt.Errorf("cannot write ConfigMap kube-system/%s: %w", name, err)
	}
	return next.ResourceVersion, nil
}

func encodeEntries(into *corev1.ConfigMap, entries []Entry) error {
	data, err := json.Marshal(entries)
	if err != nil || len(data) <= maxPlainBytes {
		into.Data = map[string]string{plainKey: string(data)}
		return err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err = w.Write(data)
	err = errors.Join(err, w.Close())
	into.BinaryData = map[string][]byte{compressedKey: compressed.Bytes()}
	return err
}

func decodeEntries(from *corev1.ConfigMap) (entries []Entry, err error) {
	compressed, ok := from.BinaryData[compressedKey]
	if !ok {
		err = json.Unmarshal([]byte(from.Data[plainKey]), &entries)
		return entries, err
	}
	r, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		err = json.NewDecoder(r).Decode(&entries)
	}
	return entries, err
}
