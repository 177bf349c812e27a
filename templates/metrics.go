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

// Optional identifies the objects that Render gives only with Values.Metrics, in
// the order in which to delete them. The APIService is first, because one with
// no server behind it keeps namespaces from being deleted.
func Optional() []*unstructured.Unstructured {
	const rbac, role = "rbac.authorization.k8s.io/v1", "coven:metrics-server"
	return []*unstructured.Unstructured{
		identity("apiregistration.k8s.io/v1", "APIService", "", "v1beta1.metrics.k8s.io"),
		identity("apps/v1", "Deployment", defaultNamespace, payload.MetricsServer),
		identity("policy/v1", "PodDisruptionBudget", defaultNamespace, payload.MetricsServer),
		identity("v1", "Service", defaultNamespace, payload.MetricsServer),
		identity(rbac, "ClusterRoleBinding", "", role),
		identity(rbac, "ClusterRole", "", role),
		identity(rbac, "RoleBinding", defaultNamespace, role),
		identity(rbac, "ClusterRole", "", "coven:metrics-reader"),
		identity("v1", "ServiceAccount", defaultNamespace, payload.MetricsServer),
	}
}

func identity(apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}
