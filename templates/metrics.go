package templates

import (
	_ "embed"
	"fmt"
	"strings"

	"golang.org/x/mod/semver"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/shared/catalog"
	"coven/shared/payload"
)

//go:embed optional/metrics-server.yaml
var metricsYAML []byte

// metricsObjects returns metrics-server's objects, if the values ask for them.
func metricsObjects(p *payload.Payload, v Values) ([]*unstructured.Unstructured, error) {
	if !v.Metrics {
		return nil, nil
	}
	image := p.Image(payload.MetricsServer)
	if image == "" {
		return nil, fmt.Errorf(`%s is true, but the payload lacks %s; run "coven payload build --kubernetes %s --with %[2]s", `+
			`then "coven upgrade --payload" with the folder that it prints; under Juju, pack that payload and attach it`,
			catalog.OptEnableMetrics, payload.MetricsServer, strings.TrimPrefix(semver.MajorMinor(p.Kubernetes), "v"))
	}
	objects, err := parseObjects("optional/metrics-server.yaml", metricsYAML)
	if err != nil {
		return nil, err
	}
	i, err := find(objects, "Deployment", payload.MetricsServer)
	if err != nil {
		return nil, err
	}
	if v.OneNode {
		if err := unstructured.SetNestedField(objects[i].Object, int64(1), "spec", "replicas"); err != nil {
			return nil, err
		}
	}
	return objects, filler{"__METRICS_SERVER_IMAGE__": image}.fillObject(objects[i])
}
