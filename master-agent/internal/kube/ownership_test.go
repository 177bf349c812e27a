package kube

import (
	"encoding/json"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// ownedBy makes objects from words such as "Deployment=coven,helm", which name a kind and its managers.
func ownedBy(t *testing.T, words string) (objects []Object) {
	for word := range strings.FieldsSeq(words) {
		kind, managers, _ := strings.Cut(word, "=")
		var entries []metav1.ManagedFieldsEntry
		for _, name := range strings.FieldsFunc(managers, func(r rune) bool { return r == ',' }) {
			e := metav1.ManagedFieldsEntry{Manager: name, FieldsV1: &metav1.FieldsV1{}}
			if err := json.Unmarshal([]byte(`{"f:spec":{"f:versions":{}}}`), e.FieldsV1); err != nil {
				t.Fatal(err)
			}
			entries = append(entries, e)
		}
		o := &unstructured.Unstructured{}
		o.SetKind(kind)
		o.SetManagedFields(entries)
		objects = append(objects, o)
	}
	return objects
}

func TestOnlyCovensObjectsAreUninstalled(t *testing.T) {
	for lives, want := range map[string]string{
		"Deployment=coven,kube-controller-manager ServiceAccount Secret=coven-certificate": "Deployment ServiceAccount Secret",
		"Deployment=coven,kubectl-edit":                        "Deployment",
		"Deployment=helm ServiceAccount":                       "",
		"Deployment=helm ServiceAccount ClusterRole=coven":     "ClusterRole",
		"Namespace=coven CustomResourceDefinition=coven":       "CustomResourceDefinition",
		"CustomResourceDefinition=coven,helm ServiceAccount":   "ServiceAccount",
		"CustomResourceDefinition=helm Namespace=kubectl Role": "Role",
	} {
		var kinds []string
		for _, o := range deletable(ownedBy(t, lives)) {
			kinds = append(kinds, o.GetKind())
		}
		if got := strings.Join(kinds, " "); got != want {
			t.Errorf("of %q, it deletes %q, want %q", lives, got, want)
		}
	}
}
