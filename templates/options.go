package templates

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"

	"coven/shared/catalog"
	"coven/shared/spec"
)

const kubeProxy = "kube-proxy"

// optionPatches returns the patches that the options come to, the operator's own last.
func optionPatches(o spec.Addons) ([]patch, error) {
	var patches []patch
	configure := func(option string, merge json.RawMessage) {
		p := catalog.Patch{Kind: "ConfigMap", Name: kubeProxy, Document: "config.conf", Merge: merge}
		patches = append(patches, patch{Patch: p, origin: "option " + option})
	}
	if o.ProxyMode == catalog.IPTables {
		configure(catalog.OptProxyMode, json.RawMessage(`{"mode": "iptables"}`))
	}
	if len(o.FeatureGates) > 0 {
		gates, err := json.Marshal(map[string]catalog.Switches{"featureGates": o.FeatureGates})
		if err != nil {
			return nil, err
		}
		configure(catalog.OptFeatureGates, gates)
	}
	if len(o.ProxyConfig) > 0 {
		configure(catalog.OptProxyConfig, o.ProxyConfig.JSON())
	}
	for i, p := range o.Patches {
		origin := fmt.Sprintf("option %s, patch %d", catalog.OptAddonPatches, i+1)
		if p.Kind == "ConfigMap" && p.Name == kubeProxy && p.Merge != nil {
			return nil, fmt.Errorf("%s: kube-proxy's configuration has an option that checks it; set %s", origin, catalog.OptProxyConfig)
		}
		patches = append(patches, patch{Patch: p, origin: origin, guarded: true})
	}
	return patches, nil
}

// addProxyFlags comes after the placeholders are filled, so that the flags stay as written.
func addProxyFlags(objects []*unstructured.Unstructured, flags []catalog.Flag) error {
	if len(flags) == 0 {
		return nil
	}
	i, err := find(objects, "DaemonSet", kubeProxy)
	if err != nil {
		return fmt.Errorf("option %s: %w", catalog.OptProxyArgs, err)
	}
	list, _, _ := unstructured.NestedFieldNoCopy(objects[i].Object, "spec", "template", "spec", "containers")
	containers, _ := list.([]any)
	j := slices.IndexFunc(containers, func(c any) bool { return nameOf(c) == kubeProxy })
	if j < 0 {
		return fmt.Errorf("option %s: the DaemonSet has no container %s", catalog.OptProxyArgs, kubeProxy)
	}
	container, _ := containers[j].(tree)
	args, _ := container["args"].([]any)
	for _, f := range flags {
		args = append(args, f.InPod().String())
	}
	container["args"] = args
	return nil
}

// fixedFields say which object it is, or cannot change once it exists.
var fixedFields = []string{"apiVersion", "kind", "metadata.name", "metadata.namespace", "spec.selector", "spec.clusterIP", "roleRef"}

// checkPatched finds what the API server would refuse only later, at every pass.
func checkPatched(before, after *unstructured.Unstructured) error {
	for _, field := range fixedFields {
		was, _, _ := unstructured.NestedFieldNoCopy(before.Object, strings.Split(field, ".")...)
		now, _, _ := unstructured.NestedFieldNoCopy(after.Object, strings.Split(field, ".")...)
		if !reflect.DeepEqual(was, now) {
			return errors.New(field + " cannot change")
		}
	}
	typed, unknownKind := scheme.Scheme.New(after.GroupVersionKind())
	data, err := after.MarshalJSON()
	if err == nil && unknownKind == nil {
		err = catalog.DecodeStrictly(data, typed)
	}
	return err
}
