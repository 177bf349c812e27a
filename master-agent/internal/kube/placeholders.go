package kube

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// leaveToControllers takes out of want the fields for which operators' manifests have a placeholder that a
// controller fills in. Putting the placeholder back would break the operator, again and again.
func leaveToControllers(want, live Object) {
	kind := want.GroupVersionKind().GroupKind()
	if kind.Group == "rbac.authorization.k8s.io" && want.Object["aggregationRule"] != nil {
		delete(want.Object, "rules")
	}
	if !slices.ContainsFunc(live.GetManagedFields(), injectsCA) {
		return
	}
	switch kind.Group {
	case CRDKind.Group:
		unstructured.RemoveNestedField(want.Object, "spec", "conversion", "webhook", "clientConfig", "caBundle")
	case "apiregistration.k8s.io":
		unstructured.RemoveNestedField(want.Object, "spec", "caBundle")
	case "admissionregistration.k8s.io":
		webhooks, _ := want.Object["webhooks"].([]any)
		for _, item := range webhooks {
			if webhook, ok := item.(map[string]any); ok {
				unstructured.RemoveNestedField(webhook, "clientConfig", "caBundle")
			}
		}
	}
}

// injectsCA reports whether a controller has set a caBundle. An edit with kubectl is a person's, and is undone.
func injectsCA(e metav1.ManagedFieldsEntry) bool {
	if e.Manager == extrasManager || strings.HasPrefix(e.Manager, "kubectl") || e.FieldsV1 == nil {
		return false
	}
	fields, err := e.FieldsV1.MarshalJSON()
	return err == nil && bytes.Contains(fields, []byte(`"f:caBundle"`))
}
