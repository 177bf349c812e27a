package render

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/templates/addon"
	"coven/templates/coredns"
)

var values = Values{
	DNSAddress: netip.MustParseAddr("10.96.0.10"),
	DNSDomain:  "cluster.local",
	PodRanges:  catalog.Ranges{netip.MustParsePrefix("10.244.0.0/16")},
	APIServer:  "https://127.0.0.1:6444",
	CA:         "authority",
}

// testPayload has the small templates in testdata.
func testPayload(t *testing.T) *payload.Payload {
	t.Helper()
	p := &payload.Payload{Dir: "testdata"}
	p.Files = []payload.File{{Image: "localhost/coven/coredns:v1"}, {Image: "localhost/coven/kube-proxy:v2"}}
	for _, path := range []string{payload.CoreDNSTemplate, payload.KubeProxyTemplate} {
		sum, size, err := payload.Checksum(p.Path(path))
		if err != nil {
			t.Fatal(err)
		}
		p.Files = append(p.Files, payload.File{Path: path, SHA256: sum, Size: size})
	}
	return p
}

func renderObjects(p *payload.Payload, v Values) ([]*unstructured.Unstructured, error) {
	addons, err := Addons(func(string) *payload.Payload { return p }, v)
	return Objects(addons), err
}

func mustRender(t *testing.T, v Values) []*unstructured.Unstructured {
	t.Helper()
	objects, err := renderObjects(testPayload(t), v)
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func field(t *testing.T, objects []*unstructured.Unstructured, kind, name string, path ...string) string {
	t.Helper()
	object, err := find(objects, kind, name)
	if err != nil {
		t.Fatal(err)
	}
	text, found, err := unstructured.NestedString(object.Object, path...)
	if !found {
		t.Fatalf("%s %s has no text at %q: %v", kind, name, path, err)
	}
	return text
}

func digestOf(t *testing.T, objects []*unstructured.Unstructured) string {
	t.Helper()
	return field(t, objects, "DaemonSet", "kube-proxy", "spec", "template", "metadata", "annotations", ConfigDigestAnnotation)
}

func TestRender(t *testing.T) {
	objects := mustRender(t, values)
	golden, err := os.ReadFile("testdata/rendered.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var want, got []any
	if err := utilyaml.Unmarshal([]byte(strings.Replace(string(golden), "DIGEST", digestOf(t, objects), 1)), &want); err != nil {
		t.Fatal(err)
	}
	for _, object := range objects {
		// Copying panics on a type that an unstructured object may not hold.
		got = append(got, object.DeepCopy().Object)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestOnlyAChangedConfigRollsKubeProxy(t *testing.T) {
	base := digestOf(t, mustRender(t, values))
	dns, shared, pods := values, values, values
	dns.DNSDomain, shared.SharedKernel, pods.PodRanges = "other.local", true, catalog.Ranges{netip.MustParsePrefix("10.1.0.0/16")}
	if digestOf(t, mustRender(t, dns)) != base {
		t.Error("the DNS domain rolls kube-proxy")
	}
	if digestOf(t, mustRender(t, pods)) == base || digestOf(t, mustRender(t, shared)) == base {
		t.Error("a changed configuration does not roll kube-proxy")
	}
	if config := field(t, mustRender(t, shared), "ConfigMap", "kube-proxy", "data", "config.conf"); !strings.Contains(config, "maxPerCore: 0") {
		t.Errorf("on a shared kernel the configuration is:\n%s", config)
	}
}

func TestOneNodeGetsOneCoreDNS(t *testing.T) {
	for _, one := range []bool{false, true} {
		v := values
		v.OneNode = one
		objects := mustRender(t, v)
		found, err := find(objects, "Deployment", "coredns")
		if err != nil {
			t.Fatal(err)
		}
		if replicas, _, err := unstructured.NestedInt64(found.Object, "spec", "replicas"); err != nil || (replicas == 1) != one {
			t.Errorf("with OneNode %t, replicas is %d, %v", one, replicas, err)
		}
	}
}

func TestValuesStayText(t *testing.T) {
	v := values
	v.DNSDomain, v.APIServer = "123", "https://host/a: #b"
	objects := mustRender(t, v)
	if got := field(t, objects, "ConfigMap", "coredns", "data", "domain"); got != "123" {
		t.Errorf("the domain is %q", got)
	}
	if doc, _ := embedded(field(t, objects, "ConfigMap", "kube-proxy", "data", "client")); doc["server"] != v.APIServer {
		t.Errorf("the embedded document is %v", doc)
	}
}

func TestBadValues(t *testing.T) {
	for want, change := range map[string]func(*Values){
		"DNS address": func(v *Values) { v.DNSAddress = netip.Addr{} },
		"pod range":   func(v *Values) { v.PodRanges = nil },
		"DNS domain":  func(v *Values) { v.DNSDomain = "a {\n}" },
		"https URL":   func(v *Values) { v.APIServer = "127.0.0.1:6444" },
	} {
		v := values
		change(&v)
		if _, err := renderObjects(testPayload(t), v); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
}

func TestBadPatches(t *testing.T) {
	for text, want := range map[string]string{
		"{kind: Deployment, name: absent, merge: {}}":                 "the patches of coredns, patch 1: there is no Deployment absent",
		"{kind: Deployment, name: coredns, marge: {}}":                "unknown field",
		"{kind: Deployment, name: coredns}":                           "either drop",
		"{kind: Deployment, name: coredns, merge: [1]}":               "not a mapping",
		"{kind: Deployment, name: coredns, when: rain, merge: {}}":    "the conditions are",
		"{kind: Deployment, name: coredns, rollsWith: absent}":        "no ConfigMap absent",
		"{kind: Deployment, name: coredns, merge: {a: __NEW_ONE__}}":  "no value for __NEW_ONE__",
		"{kind: ConfigMap, name: coredns, document: zone, merge: {}}": "no YAML document zone",
	} {
		a := coredns.Addon
		a.Patches = text
		_, err := render([]addon.Addon{a}, func(string) *payload.Payload { return testPayload(t) }, values)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}

func TestADeclaredAddonGetsItsOwnObjectsAndOptions(t *testing.T) {
	pool := addon.Addon{
		Name: "pool", Options: []addon.Option{{Name: "pool-range"}},
		Objects: "{apiVersion: v1, kind: ConfigMap, metadata: {name: pool}}\n---\n{apiVersion: v1, kind: Secret, metadata: {name: pool}}",
		Patches: "{kind: Secret, name: pool, drop: true}",
	}
	v := values
	v.Options.Declared.Changes = map[string]addon.Change{"pool-range": {Patches: []addon.Patch{{Kind: "ConfigMap", Name: "*", Merge: []byte(`{"data": {"range": "wide"}}`)}}}}
	addons, err := render([]addon.Addon{coredns.Addon, pool}, func(string) *payload.Payload { return testPayload(t) }, v)
	if err != nil {
		t.Fatal(err)
	}
	if got := addons[1]; len(got.Rendered) != 1 || len(got.Targets) != 2 || field(t, got.Rendered, "ConfigMap", "pool", "data", "range") != "wide" {
		t.Errorf("got %v, with the targets %v", got.Rendered, got.Targets)
	}
}

func TestRenderVerifiesTheTemplates(t *testing.T) {
	p := testPayload(t)
	p.Files[slices.IndexFunc(p.Files, func(f payload.File) bool { return f.Path == payload.CoreDNSTemplate })].Size++
	if _, err := renderObjects(p, values); err == nil {
		t.Error("a damaged template is rendered")
	}
}

func TestMerge(t *testing.T) {
	for _, c := range []struct{ base, changes, want string }{
		{"{a: 1, b: {c: 2}}", "{a: null, b: {d: 3}}", "{b: {c: 2, d: 3}}"},
		{"{l: [1, 2]}", "{l: [3]}", "{l: [3]}"},
		{"{l: [{name: a}]}", "{l: []}", "{l: []}"},
		{"{l: [{name: a, v: 1}]}", "{l: [{name: b}, {name: a, w: 2}]}", "{l: [{name: a, v: 1, w: 2}, {name: b}]}"},
	} {
		var trees []tree
		if err := utilyaml.Unmarshal([]byte("["+c.base+","+c.changes+","+c.want+"]"), &trees); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(trees[2], merge(trees[0], trees[1])); diff != "" {
			t.Errorf("%+v: -want +got:\n%s", c, diff)
		}
	}
}
