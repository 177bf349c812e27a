package render

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/shared/catalog"
	"coven/templates/metricsserver"
)

// harden limits metrics-server to TLS 1.3, which its callers, the API servers and the kubelets, all have.
// It is no patch, since that would replace the whole list of flags.
func harden(objects []*unstructured.Unstructured, profile catalog.Profile) {
	name := metricsserver.Addon.Name
	deployment, err := find(objects, "Deployment", name)
	if err != nil || !profile.Hardens() {
		return
	}
	if container := containerOf(deployment, name); container != nil {
		args, _ := container["args"].([]any)
		// It comes first, so that the same flag in an operator's patch wins.
		container["args"] = slices.Insert(args, 0, "--tls-min-version=VersionTLS13")
	}
}

// containerOf returns a container of a workload, to change in place. It is nil if there is none of that name.
func containerOf(workload *unstructured.Unstructured, name string) tree {
	list, _, _ := unstructured.NestedFieldNoCopy(workload.Object, "spec", "template", "spec", "containers")
	containers, _ := list.([]any)
	for _, c := range containers {
		if nameOf(c) == name {
			container, _ := c.(tree)
			return container
		}
	}
	return nil
}
