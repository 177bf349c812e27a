package extras

import (
	"bytes"
	"cmp"
	"compress/flate"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
)

type digest = [sha256.Size]byte

// object is one object of a set. It stays in memory for as long as the set is applied, so its content is compressed.
type object struct {
	id   catalog.ObjectID
	kind schema.GroupVersionKind
	// name is the object's kind, namespace and name as they were written.
	name       string
	compressed []byte
	// content is the digest of the whole object, and pods that of a workload's pod template.
	content, pods digest
}

func (o object) open() (kube.Object, error) {
	data, err := io.ReadAll(flate.NewReader(bytes.NewReader(o.compressed)))
	whole := &unstructured.Unstructured{}
	return whole, cmp.Or(err, whole.UnmarshalJSON(data))
}

// set is the parsed value of one option. Its zero value is an option that is not set.
type set struct {
	// definitions are the Namespaces and CustomResourceDefinitions. Both lists are in the order of the text.
	definitions, others []object
	// bytes is the size of the text.
	bytes int
	// anywhere has the IDs of the objects without their namespaces, and exactly has them with those.
	anywhere, exactly map[catalog.ObjectID]bool
}

func (s set) objects() []object { return slices.Concat(s.definitions, s.others) }

// lists reports whether the set has the object of an entry. The API ignores a namespace that is given to a cluster-wide object.
func (s set) lists(e kube.Entry) bool {
	if e.Namespace == "" {
		return s.anywhere[e.ID()]
	}
	return s.exactly[e.ID()]
}

func parse(text string) (set, error) {
	manifests, err := catalog.ParseManifests(text)
	if err != nil {
		return set{}, err
	}
	s := set{bytes: len(text), anywhere: map[catalog.ObjectID]bool{}, exactly: map[catalog.ObjectID]bool{}}
	// The level is a valid one.
	compressor, _ := flate.NewWriter(nil, flate.BestSpeed)
	for _, m := range manifests {
		o, err := pack(m, compressor)
		if err != nil {
			return set{}, fmt.Errorf("line %d: %w", m.Line, err)
		}
		if o.id.GroupKind == kube.NamespaceKind || o.id.GroupKind == kube.CRDKind {
			s.definitions = append(s.definitions, o)
		} else {
			s.others = append(s.others, o)
		}
		s.exactly[o.id], s.anywhere[catalog.IDOf(o.id.GroupKind, "", o.id.Name)] = true, true
	}
	return s, nil
}

func pack(m catalog.Manifest, compressor *flate.Writer) (object, error) {
	whole, err := asStored(m.JSON)
	if err != nil {
		return object{}, err
	}
	data, err := whole.MarshalJSON()
	pods, podsErr := json.Marshal(kube.PodTemplate(whole))
	var compressed bytes.Buffer
	compressor.Reset(&compressed)
	_, writeErr := compressor.Write(data)
	err = errors.Join(err, podsErr, writeErr, compressor.Close())
	return object{m.ID, whole.GroupVersionKind(), kube.Describe(whole), bytes.Clone(compressed.Bytes()), sha256.Sum256(data), sha256.Sum256(pods)}, err
}

// asStored returns an object in the form in which the API stores it.
func asStored(data []byte) (kube.Object, error) {
	o := &unstructured.Unstructured{}
	if o.UnmarshalJSON(data) != nil {
		return nil, errors.New("it is not a Kubernetes object")
	}
	// What "kubectl get" prints has these, and they are the API server's.
	for _, field := range []string{"status", "metadata.resourceVersion", "metadata.uid", "metadata.creationTimestamp", "metadata.managedFields"} {
		unstructured.RemoveNestedField(o.Object, strings.Split(field, ".")...)
	}
	// Charts leave the key in place when they have no annotations.
	if annotations, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "annotations"); annotations == nil {
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations")
	}
	if _, _, err := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", "annotations"); err != nil {
		return nil, fmt.Errorf("the annotations of %s are not a mapping of texts; put each value in quotes", kube.Describe(o))
	}
	return o, foldStringData(o)
}

var secretKind = schema.GroupKind{Kind: "Secret"}

// foldStringData moves a Secret's stringData into its data. Otherwise a key that is
// taken out of stringData would stay in the Secret.
func foldStringData(o kube.Object) error {
	if o.GroupVersionKind().GroupKind() != secretKind || o.Object["stringData"] == nil {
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
		return fmt.Errorf("the data of %s is not a mapping of texts; put each value in quotes", kube.Describe(o))
	}
	delete(o.Object, "stringData")
	return nil
}
