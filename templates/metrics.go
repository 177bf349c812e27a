package templates

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/shared/payload"
)

// metricsObjects returns metrics-server's objects, if the values ask for them.
func metricsObjects(_ *payload.Payload, _ Values) ([]*unstructured.Unstructured, error) {
	return nil, nil
}
