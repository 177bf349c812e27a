package templates

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// ConfigDigestAnnotation on a pod template holds the digest of the ConfigMap
// that its pods read, so that a change to the ConfigMap replaces them.
const ConfigDigestAnnotation = "coven/config-digest"

// The conditions of a patch.
const (
	whenSharedKernel = "shared-kernel"
	whenOneNode      = "one-node"
)

// patch is one change to one object. docs/payload.md describes the format.
type patch struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// When is empty, or the condition under which the patch applies.
	When string `json:"when"`
	// Document is a key of a ConfigMap whose YAML text Merge applies to.
	Document string          `json:"document"`
	Merge    json.RawMessage `json:"merge"`
	// RollsWith names the ConfigMap for ConfigDigestAnnotation.
	RollsWith string `json:"rollsWith"`
	Drop      bool   `json:"drop"`

	// origin says where the patch is written.
	origin string
}

func parsePatches(name string, data []byte) ([]patch, error) {
	docs, err := documents(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	patches := make([]patch, len(docs))
	for i, doc := range docs {
		p := &patches[i]
		p.origin = fmt.Sprintf("%s, patch %d", name, i+1)
		if err := yaml.UnmarshalStrict(doc, p); err != nil {
			return nil, fmt.Errorf("%s: %w", p.origin, err)
		}
		if err := p.validate(); err != nil {
			return nil, fmt.Errorf("%s: %w", p.origin, err)
		}
	}
	return patches, nil
}

func (p patch) validate() error {
	changes := p.Merge != nil || p.RollsWith != ""
	switch {
	case p.Kind == "" || p.Name == "":
		return errors.New("kind or name is missing")
	case p.When != "" && p.When != whenSharedKernel && p.When != whenOneNode:
		return fmt.Errorf("when is %q, but the conditions are %s and %s", p.When, whenSharedKernel, whenOneNode)
	case changes == p.Drop:
		return errors.New("it needs either drop, or merge or rollsWith")
	}
	return nil
}

func (p patch) apply(objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	i, err := find(objects, p.Kind, p.Name)
	switch {
	case err != nil:
	case p.Drop:
		objects = slices.Delete(objects, i, i+1)
	case p.Merge != nil:
		err = p.mergeInto(objects[i])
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
	if p.RollsWith == "" {
		return nil
	}
	workload, workloadErr := find(objects, p.Kind, p.Name)
	config, configErr := find(objects, "ConfigMap", p.RollsWith)
	if err := errors.Join(workloadErr, configErr); err != nil {
		return fmt.Errorf("%s: %w", p.origin, err)
	}
	data, err := json.Marshal(objects[config].Object["data"])
	if err != nil {
		return fmt.Errorf("%s: %w", p.origin, err)
	}
	sum := sha256.Sum256(data)
	return unstructured.SetNestedField(objects[workload].Object, hex.EncodeToString(sum[:]),
		"spec", "template", "metadata", "annotations", ConfigDigestAnnotation)
}
