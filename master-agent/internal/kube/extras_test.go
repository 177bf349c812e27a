package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
)

func TestARefusalQuotesNoValue(t *testing.T) {
	for want, refusal := range map[string]error{
		"spec.type: FieldValueInvalid": apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, "s", field.ErrorList{field.Invalid(field.NewPath("spec", "type"), "SECRET", "SECRET is bad")}),
		".data.key: expected string":   apierrors.NewInternalError(errors.New("failed to create typed patch object (a/b; /v1, Kind=ConfigMap): .data.key: expected string, got SECRET")),
		"BadRequest":                   apierrors.NewBadRequest("a webhook denies SECRET"),
	} {
		if got := RedactRefusal(refusal).Error(); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnInventoryOfAnEarlierCovenOpens(t *testing.T) {
	stored := &corev1.ConfigMap{Data: map[string]string{"objects.json": `[{"version":"v1","kind":"Secret","resource":"secrets","namespace":"default","name":"given"}]`}}
	want := []Entry{{Version: "v1", Kind: "Secret", Resource: "secrets", Namespace: "default", Name: "given"}}
	if got, err := decodeEntries(stored); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAnInventoryHoldsALargestSetAndItsSuccessor(t *testing.T) {
	entries := make([]Entry, 2*catalog.MaxSetObjects)
	for i := range entries {
		entries[i] = Entry{"monitoring.example.com", "v1", "ServiceMonitor", "servicemonitors", fmt.Sprint("team-", i%500), fmt.Sprintf("service-%x", uint64(i)*0x9e3779b97f4a7c15)}
	}
	var stored corev1.ConfigMap
	if err := encodeEntries(&stored, entries); err != nil || stored.Size() > corev1.MaxSecretSize {
		t.Fatalf("it takes %d bytes: %v", stored.Size(), err)
	}
	if got, err := decodeEntries(&stored); err != nil || !slices.Equal(got, entries) {
		t.Errorf("%d entries come back: %v", len(got), err)
	}
}

func TestPlaceholdersAreLeftToTheirControllers(t *testing.T) {
	const (
		webhook = "{apiVersion: admissionregistration.k8s.io/v1, kind: K, webhooks: [{clientConfig: {caBundle: PLACEHOLDER}}]}"
		crd     = "{apiVersion: apiextensions.k8s.io/v1, kind: K, spec: {conversion: {webhook: {clientConfig: {caBundle: PLACEHOLDER}}}}}"
		role    = "{apiVersion: rbac.authorization.k8s.io/v1, kind: K, rules: [PLACEHOLDER]%s}"
	)
	read := func(text string) Object {
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), &o.Object); err != nil {
			t.Fatal(err)
		}
		return o
	}
	for _, c := range []struct {
		manifest, manager string
		stays             bool
	}{
		{webhook, "cainjector", false}, {crd, "cainjector", false}, {webhook, "kubectl-edit", true}, {crd, extrasManager, true},
		{fmt.Sprintf(role, ", aggregationRule: {}"), extrasManager, false}, {fmt.Sprintf(role, ""), extrasManager, true},
	} {
		want := read(c.manifest)
		leaveToControllers(want, read("metadata: {managedFields: [{manager: "+c.manager+", fieldsV1: {'f:clientConfig': {'f:caBundle': {}}}}]}"))
		if data, err := json.Marshal(want.Object); err != nil || strings.Contains(string(data), "PLACEHOLDER") != c.stays {
			t.Errorf("after %s it is %s: %v", c.manager, data, err)
		}
	}
}
