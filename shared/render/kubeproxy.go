package render

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/templates/addon"
	"coven/templates/kubeproxy"
)

const kubeProxy = "kube-proxy"

var proxyConfig = addon.Target{Kind: "ConfigMap", Name: kubeProxy}

// proxyPatches returns the patches that kube-proxy's options come to.
func proxyPatches(o spec.Addons) (patches []patch, err error) {
	if o.HostNft {
		if patches, err = parsePatches("option "+catalog.OptProxyNft, kubeproxy.HostNft); err != nil {
			return nil, err
		}
	}
	configure := func(option string, merge json.RawMessage) {
		p := addon.Patch{Kind: proxyConfig.Kind, Name: proxyConfig.Name, Document: "config.conf", Merge: merge}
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
	return patches, nil
}

// addProxyFlags comes after the placeholders are filled, so that the flags stay as written.
func addProxyFlags(objects []*unstructured.Unstructured, flags []catalog.Flag) error {
	if len(flags) == 0 {
		return nil
	}
	found, err := find(objects, "DaemonSet", kubeProxy)
	if err != nil {
		return fmt.Errorf("option %s: %w", catalog.OptProxyArgs, err)
	}
	container := containerOf(found, kubeProxy)
	if container == nil {
		return fmt.Errorf("option %s: the DaemonSet has no container %s", catalog.OptProxyArgs, kubeProxy)
	}
	args, _ := container["args"].([]any)
	for _, f := range flags {
		args = append(args, f.InPod().String())
	}
	container["args"] = args
	return nil
}
