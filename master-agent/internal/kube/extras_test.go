package kube

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestExtrasComeAsTheAPIStoresThem(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, uid: u}, data: {a: YQ==}, stringData: {b: %s}}\n"
	objects, err := ParseExtras(fmt.Sprintf(secret, "b") + "--- {apiVersion: v1, kind: Namespace, metadata: {name: ns}, status: {}}")
	if err != nil {
		t.Fatal(err)
	}
	const want = "map[apiVersion:v1 kind:Namespace metadata:map[name:ns]] map[apiVersion:v1 data:map[a:YQ== b:Yg==] kind:Secret metadata:map[name:s]]"
	if got := fmt.Sprint(objects[0].Object, objects[1].Object); got != want {
		t.Errorf("got %s", got)
	}
	if _, err := ParseExtras(fmt.Sprintf(secret, "4711")); err == nil || strings.Contains(err.Error(), "4711") {
		t.Errorf("a number gives %v", err)
	}
	if _, err := ParseExtras("{apiVersion: v1, kind: Secret, metadata: {name: s, annotations: {a: true}}}"); err == nil {
		t.Error("an annotation that is no text passes, and would be lost")
	}
}

func TestARefusalQuotesNoValue(t *testing.T) {
	for want, refusal := range map[string]error{
		"spec.type: FieldValueInvalid": apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, "s", field.ErrorList{field.Invalid(field.NewPath("spec", "type"), "SECRET", "SECRET is bad")}),
		".data.key: expected string":   apierrors.NewInternalError(errors.New("failed to create typed patch object (a/b; /v1, Kind=ConfigMap): .data.key: expected string, got SECRET")),
		"BadRequest":                   apierrors.NewBadRequest("a webhook denies SECRET"),
	} {
		if got := redactRefusal(refusal).Error(); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
