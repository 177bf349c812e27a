package render

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"coven/shared/catalog"
)

// tree is a decoded YAML mapping, in the form that unstructured objects use.
type tree = map[string]any

const defaultNamespace = "kube-system"

// parseObjects reads objects, without the fields that the API server owns.
func parseObjects(name, text, namespace string) ([]*unstructured.Unstructured, error) {
	docs, err := catalog.Documents(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var objects []*unstructured.Unstructured
	for i, doc := range docs {
		object := &unstructured.Unstructured{}
		if err := utilyaml.Unmarshal(doc, &object.Object); err != nil {
			return nil, fmt.Errorf("%s, object %d: %w", name, i+1, err)
		}
		if object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			return nil, fmt.Errorf("%s, object %d: apiVersion, kind or name is missing", name, i+1)
		}
		dropNulls(object.Object)
		delete(object.Object, "status")
		object.SetResourceVersion("")
		if object.GetNamespace() == "" && !catalog.IsClusterWide(object.GroupVersionKind().GroupKind()) {
			object.SetNamespace(namespace)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

func dropNulls(node any) {
	switch node := node.(type) {
	case tree:
		for key, value := range node {
			if value == nil {
				delete(node, key)
			}
			dropNulls(value)
		}
	case []any:
		for _, item := range node {
			dropNulls(item)
		}
	}
}

// embedded returns the Kubernetes-style document, such as a kubeconfig, that a
// string holds.
func embedded(text string) (tree, bool) {
	var doc tree
	if utilyaml.Unmarshal([]byte(text), &doc) != nil || doc["apiVersion"] == nil || doc["kind"] == nil {
		return nil, false
	}
	return doc, true
}

// find returns the one object with the kind and the name.
func find(objects []*unstructured.Unstructured, kind, name string) (*unstructured.Unstructured, error) {
	matches := func(o *unstructured.Unstructured) bool { return o.GetKind() == kind && o.GetName() == name }
	i := slices.IndexFunc(objects, matches)
	switch {
	case i < 0:
		return nil, fmt.Errorf("there is no %s %s", kind, name)
	case slices.ContainsFunc(objects[i+1:], matches):
		return nil, fmt.Errorf("there is more than one %s %s", kind, name)
	}
	return objects[i], nil
}
