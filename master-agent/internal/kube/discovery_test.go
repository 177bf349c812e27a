package kube

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/fake"
)

func TestANewKindIsFoundThroughDiscovery(t *testing.T) {
	api := fake.NewClientset()
	api.Resources = []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "pods", Kind: "Pod", Namespaced: true}}}}
	extras := Extras{objects: newObjects(nil, discovery.ToDiscoveryInterfaceWithContext(api.Discovery()))}
	mouse := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Mouse"}}
	mouse.SetName("one")
	mouse.SetNamespace("ignored")

	if _, err := extras.Locate(t.Context(), mouse.GroupVersionKind(), "ignored", "one"); err == nil || !strings.Contains(err.Error(), "no kind Mouse in example.com/v1") {
		t.Errorf("before its definition, the kind gives %v", err)
	}
	if existed, err := extras.objects.Delete(t.Context(), []Object{mouse}, nil); existed || err != nil {
		t.Errorf("deleting an object of an unknown kind gives %t, %v", existed, err)
	}
	api.Resources = append(api.Resources, &metav1.APIResourceList{GroupVersion: "example.com/v1", APIResources: []metav1.APIResource{{Name: "mice", Kind: "Mouse"}}})
	want := Entry{Group: "example.com", Version: "v1", Kind: "Mouse", Resource: "mice", Name: "one"}
	if got, err := extras.Locate(t.Context(), mouse.GroupVersionKind(), "ignored", "one"); got != want || err != nil {
		t.Errorf("got %#v, %v", got, err)
	}
}
