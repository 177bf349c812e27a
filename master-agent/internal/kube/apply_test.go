package kube

import (
	"encoding/json"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestTakeOverPatch(t *testing.T) {
	const update, apply = metav1.ManagedFieldsOperationUpdate, metav1.ManagedFieldsOperationApply
	owning := func(field string, e metav1.ManagedFieldsEntry) metav1.ManagedFieldsEntry {
		e.APIVersion, e.FieldsType, e.FieldsV1 = "v1", "FieldsV1", &metav1.FieldsV1{}
		if err := json.Unmarshal([]byte(`{"f:data":{"f:`+field+`":{}}}`), e.FieldsV1); err != nil {
			t.Fatal(err)
		}
		return e
	}
	for _, c := range []struct {
		other metav1.ManagedFieldsEntry
		taken bool
	}{
		{metav1.ManagedFieldsEntry{Manager: "kubectl-edit", Operation: update}, true},
		{metav1.ManagedFieldsEntry{Manager: "kubectl", Operation: apply}, true},
		{metav1.ManagedFieldsEntry{Manager: "kubectl-rollout", Operation: update}, false},
		{metav1.ManagedFieldsEntry{Manager: "kube-controller-manager", Operation: update}, false},
		{metav1.ManagedFieldsEntry{Manager: "watcher", Operation: update, Subresource: "status"}, false},
	} {
		live := &unstructured.Unstructured{}
		live.SetManagedFields([]metav1.ManagedFieldsEntry{owning("ours", metav1.ManagedFieldsEntry{Manager: manager, Operation: apply}), owning("theirs", c.other)})
		patch, err := takeOverPatch(live)
		if err != nil || (patch != nil) != c.taken {
			t.Errorf("%s gives %s, %v", c.other.Manager, patch, err)
		}
		if text := string(patch); c.taken && (!strings.Contains(text, `{"f:ours":{},"f:theirs":{}}`) || strings.Contains(text, c.other.Manager)) {
			t.Errorf("%s keeps its field: %s", c.other.Manager, patch)
		}
	}
}
