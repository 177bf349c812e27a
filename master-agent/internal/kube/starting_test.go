package kube

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestStarting(t *testing.T) {
	mice := schema.GroupResource{Group: "example.com", Resource: "mice"}
	for _, c := range []struct {
		err  error
		want string
	}{
		{unknownKindError{"Mouse", "example.com/v1"}, "the CustomResourceDefinition of Mouse"},
		{apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodPatch, mice, "one", "", 0, true), "a CustomResourceDefinition"},
		{apierrors.NewInternalError(errors.New(`failed calling webhook "a.example.com": failed to call webhook: connection refused`)), `webhook "a.example.com"`},
		{apierrors.NewInternalError(errors.New(`conversion webhook for example.com/v1, Kind=Mouse failed: no endpoints`)), "the conversion webhook of Mouse"},
		{apierrors.NewBadRequest(`admission webhook "a.example.com" denied the request: failed calling webhook "b"`), ""},
		{apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "lost"), ""},
		{unknownKindError{"Deploymnet", "apps/v1"}, ""},
		{errors.New("connection refused"), ""},
	} {
		if what, starting := Starting(fmt.Errorf("cannot apply it: %w", c.err)); what != c.want || starting != (c.want != "") {
			t.Errorf("%v gives %q, %t", c.err, what, starting)
		}
	}
}
