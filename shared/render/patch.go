package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/templates/addon"
)

// ConfigDigestAnnotation on a pod template holds the digest of the ConfigMap
// that its pods read, so that a change to the ConfigMap replaces them.
const ConfigDigestAnnotation = "coven/config-digest"

// patch is one change to one object.
type patch struct {
	addon.Patch
	// origin says where the patch is written.
	origin string
	// guarded is set for an operator's patch, whose result is checked.
	guarded bool
	// within has the objects of the add-on, if the patch is an add-on's own.
	within []*unstructured.Unstructured
}

// reach returns those of the objects that the patch may name.
func (p patch) reach(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool { return p.within != nil && !slices.Contains(p.within, o) })
}

func parsePatches(name, text string) ([]patch, error) {
	parsed, err := catalog.ParsePatches(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var patches []patch
	for i, p := range parsed {
		patches = append(patches, patch{Patch: p, origin: fmt.Sprintf("%s, patch %d", name, i+1)})
	}
	return patches, nil
}

func (p patch) apply(objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	object, err := find(p.reach(objects), p.Kind, p.Name)
	switch {
	case err != nil:
	case p.Drop:
		objects = slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o == object })
	case p.Merge != nil:
		before := object.DeepCopy()
		if err = p.mergeInto(object); err == nil && p.guarded {
			err = checkPatched(before, object)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; change the patch to fit the upstream template", p.origin, err)
	}
	return objects, nil
}

func (p patch) mergeInto(object *unstructured.Unstructured) error {
	var changes tree
	if err := utiljson.Unmarshal(p.Merge, &changes); err != nil {
		return fmt.Errorf("merge is not a mapping: %w", err)
	}
	if p.Document == "" {
		merge(object.Object, changes)
		return nil
	}
	text, _, err := unstructured.NestedString(object.Object, "data", p.Document)
	if err != nil {
		return err
	}
	doc, ok := embedded(text)
	if !ok {
		return fmt.Errorf("%s %s has no YAML document %s", p.Kind, p.Name, p.Document)
	}
	data, err := yaml.Marshal(merge(doc, changes))
	if err != nil {
		return err
	}
	return unstructured.SetNestedField(object.Object, string(data), "data", p.Document)
}

// merge returns base with changes, and may alter base. Mappings merge by key,
// where null deletes; lists of named items merge by name; all else is replaced.
func merge(base, changes any) any {
	switch changes := changes.(type) {
	case tree:
		merged, ok := base.(tree)
		if !ok {
			merged = tree{}
		}
		for key, value := range changes {
			if value == nil {
				delete(merged, key)
			} else {
				merged[key] = merge(merged[key], value)
			}
		}
		return merged
	case []any:
		merged, _ := base.([]any)
		if len(changes) == 0 || slices.ContainsFunc(changes, func(item any) bool { return nameOf(item) == "" }) {
			return changes
		}
		for _, item := range changes {
			if i := slices.IndexFunc(merged, func(old any) bool { return nameOf(old) == nameOf(item) }); i >= 0 {
				merged[i] = merge(merged[i], item)
			} else {
				merged = append(merged, merge(nil, item))
			}
		}
		return merged
	}
	return changes
}

func nameOf(item any) string {
	fields, _ := item.(tree)
	name, _ := fields["name"].(string)
	return name
}

func (p patch) stampDigest(objects []*unstructured.Unstructured) error {
	objects = p.reach(objects)
	// A later patch may have dropped the object.
	if p.RollsWith == "" || !slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == p.Kind && o.GetName() == p.Name }) {
		return nil
	}
	workload, workloadErr := find(objects, p.Kind, p.Name)
	config, configErr := find(objects, "ConfigMap", p.RollsWith)
	if err := errors.Join(workloadErr, configErr); err != nil {
		return fmt.Errorf("%s: %w", p.origin, err)
	}
	data, err := json.Marshal(config.Object["data"])
	if err != nil {
		return fmt.Errorf("%s: %w", p.origin, err)
	}
	return unstructured.SetNestedField(workload.Object, host.Digest(data),
		"spec", "template", "metadata", "annotations", ConfigDigestAnnotation)
}

// fixedFields say which object it is, or cannot change once it exists.
var fixedFields = []string{"apiVersion", "kind", "metadata.name", "metadata.namespace", "spec.selector", "spec.clusterIP", "roleRef"}

// checkPatched finds what the API server would refuse only later, at every pass.
func checkPatched(before, after *unstructured.Unstructured) error {
	for _, field := range fixedFields {
		was, _, _ := unstructured.NestedFieldNoCopy(before.Object, strings.Split(field, ".")...)
		now, _, _ := unstructured.NestedFieldNoCopy(after.Object, strings.Split(field, ".")...)
		if !reflect.DeepEqual(was, now) {
			return errors.New(field + " cannot change")
		}
	}
	typed, unknownKind := scheme.Scheme.New(after.GroupVersionKind())
	data, err := after.MarshalJSON()
	if err == nil && unknownKind == nil {
		err = catalog.DecodeStrictly(data, typed)
	}
	return err
}
