package render

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func with(options spec.Options) Values {
	v := values
	v.Options = spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: options}}}.Addons()
	return v
}

func printed(t *testing.T, v Values) (text string) {
	t.Helper()
	for _, object := range mustRender(t, v) {
		text += fmt.Sprintln(object.Object)
	}
	return text
}

func TestOptionsReachKubeProxy(t *testing.T) {
	v := with(spec.Options{
		catalog.OptFeatureGates: "A B", catalog.OptProxyArgs: "x=$(NODE_NAME)__DNS_DOMAIN__",
		catalog.OptProxyConfig: "{featureGates: {B: false}, conntrack: {maxPerCore: 9}}",
	})
	for shared, maxPerCore := range map[bool]string{false: "maxPerCore: 9", true: "maxPerCore: 0"} {
		v.SharedKernel = shared
		got := printed(t, v)
		for _, part := range []string{maxPerCore, "A: true\n  B: false", "args:[--x=$$(NODE_NAME)__DNS_DOMAIN__]"} {
			if !strings.Contains(got, part) {
				t.Errorf("%q is not in %s", part, got)
			}
		}
	}
	if digestOf(t, mustRender(t, with(spec.Options{catalog.OptFeatureGates: "A"}))) == digestOf(t, mustRender(t, values)) {
		t.Error("a feature gate does not roll kube-proxy")
	}
}

func TestAnOperatorsPatchesComeAfterCovens(t *testing.T) {
	v := with(spec.Options{catalog.OptAddonPatches: "{kind: Deployment, name: coredns, merge: {spec: {replicas: 3}}}\n---\n{kind: DaemonSet, name: kube-proxy, drop: true}"})
	v.OneNode = true
	if got := printed(t, v); !strings.Contains(got, "replicas:3") || strings.Contains(got, "DaemonSet") {
		t.Error(got)
	}
}

func TestAnOperatorsPatchMustFit(t *testing.T) {
	for text, want := range map[string]string{
		"{kind: Deployment, name: dns, merge: {}}":                                  "option addon-patches, patch 1: there is no Deployment dns",
		"{kind: Deployment, name: coredns, merge: {spec: {replica: 3}}}":            `unknown field "spec.replica"`,
		"{kind: Deployment, name: coredns, merge: {spec: {replicas: three}}}":       "spec.replicas cannot be a YAML string",
		"{kind: Deployment, name: coredns, merge: {metadata: {name: other}}}":       "metadata.name cannot change",
		"{kind: Service, name: dns, merge: {spec: {clusterIP: 10.96.0.11}}}":        "spec.clusterIP cannot change",
		"{kind: ConfigMap, name: kube-proxy, document: config.conf, merge: {a: 1}}": "set proxy-extra-config",
	} {
		if _, err := renderObjects(testPayload(t), with(spec.Options{catalog.OptAddonPatches: text})); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}
