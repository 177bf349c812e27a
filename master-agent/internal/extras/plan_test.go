package extras

import (
	"fmt"
	"strings"
	"testing"

	"coven/master-agent/internal/kube"
	"coven/shared/agent/api"
	"coven/shared/spec"
)

func changeOf(now, next texts) Change {
	vault, given := spec.Secrets{}, spec.Secrets{}
	return Change{Library: libraryOf(vault), Now: now.seal(vault), Next: next.seal(given), Given: given}
}

func TestLosses(t *testing.T) {
	const (
		secret    = "--- {apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {key: hunter2}}\n"
		namespace = "--- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n"
	)
	for name, c := range map[string]struct {
		now, next texts
		want      string
	}{
		"a set goes":              {texts{"a": secret + namespace, "b": configMaps("x")}, texts{"b": configMaps("x")}, "delete Secret db"},
		"an object is edited":     {texts{"a": secret}, texts{"a": strings.Replace(secret, "name: db", "name: db, namespace: default", 1)}, ""},
		"an object changes group": {texts{"a": secret}, texts{"a": strings.Replace(secret, "v1", "example.com/v1", 1)}, "delete Secret db"},
		"an object comes":         {nil, texts{"a": secret}, ""},
		"an object moves":         {texts{"a": secret + configMaps("x")}, texts{"a": configMaps("x"), "b": secret}, ""},
		"a set is renamed":        {texts{"a": secret}, texts{"b": secret}, ""},
	} {
		if got := strings.Join(changeOf(c.now, c.next).Losses(), "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	lost := changeOf(texts{"a": secret}, nil)
	lost.Library = libraryOf(nil)
	if got := lost.Losses(); len(got) != 1 || !strings.Contains(got[0], "cannot be named") {
		t.Errorf("a value that is lost gives %q", got)
	}
}

func TestCheck(t *testing.T) {
	own, err := asStored([]byte(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}}`))
	if err != nil {
		t.Fatal(err)
	}
	role := func(namespace string) string {
		return "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r, namespace: " + namespace + "}}"
	}
	for name, c := range map[string]struct {
		now, next texts
		wasOwn    []kube.Object
		want      string
	}{
		"in two sets":           {texts{"b": configMaps("x")}, texts{"a": configMaps("x"), "b": configMaps("x")}, nil, "option extra-manifests.a: ConfigMap x is in extra-manifests.b too"},
		"with stray namespaces": {nil, texts{"a": role("one"), "b": role("two")}, nil, "ClusterRole r is in extra-manifests.a too"},
		"a move":                {texts{"a": configMaps("x")}, texts{"b": configMaps("x")}, nil, ""},
		"Coven's own":           {nil, texts{"a": configMaps("own")}, []kube.Object{own}, "one of Coven's own objects"},
		"an add-on comes":       {texts{"a": configMaps("own")}, texts{"a": configMaps("own")}, nil, "which Coven would then keep too"},
		"an older clash":        {texts{"a": configMaps("own")}, texts{"a": configMaps("own"), "b": configMaps("x")}, []kube.Object{own}, ""},
		"not an object":         {nil, texts{"a": "a: b"}, nil, "option extra-manifests.a: line 1"},
	} {
		if err := changeOf(c.now, c.next).Check(c.wasOwn, []kube.Object{own}); api.IsFinal(err) != (c.want != "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestPlan(t *testing.T) {
	const (
		workload   = "--- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {hostname: %s}}}}\n"
		definition = "--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: mice.example.com}}\n"
	)
	var plan api.Plan
	changeOf(
		texts{"a": fmt.Sprintf(workload, "a") + configMaps("moves", "goes") + definition},
		texts{"a": fmt.Sprintf(workload, "b"), "b": configMaps("moves", "comes")},
	).Plan(&plan)
	const want = "[{apply Deployment web true} {create ConfigMap comes false} {delete ConfigMap goes false}]"
	var got []string
	for _, a := range plan.Addons {
		got = append(got, fmt.Sprintf("{%s %s %t}", a.Verb, a.Object, a.Restarts))
	}
	if fmt.Sprint(got) != want || len(plan.Warnings) != 1 || !strings.Contains(plan.Warnings[0], "mice.example.com stays") {
		t.Errorf("got %s and %q", got, plan.Warnings)
	}
}

func TestObjectsComeAsTheAPIStoresThem(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, uid: u}, data: {a: YQ==}, stringData: {b: %s}}\n"
	s, err := parse(fmt.Sprintf(secret, "b") + "--- {apiVersion: v1, kind: Namespace, metadata: {name: ns, annotations: null}, status: {}}")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, o := range s.objects() {
		whole, err := o.open()
		got = append(got, fmt.Sprint(whole.Object, err))
	}
	const want = "[map[apiVersion:v1 kind:Namespace metadata:map[name:ns]] <nil> map[apiVersion:v1 data:map[a:YQ== b:Yg==] kind:Secret metadata:map[name:s]] <nil>]"
	if fmt.Sprint(got) != want {
		t.Errorf("got %s", got)
	}
	if _, err := parse(fmt.Sprintf(secret, "4711")); err == nil || strings.Contains(err.Error(), "4711") {
		t.Errorf("a number gives %v", err)
	}
	if _, err := parse("{apiVersion: v1, kind: Secret, metadata: {name: s, annotations: {a: true}}}"); err == nil {
		t.Error("an annotation that is no text passes, and would be lost")
	}
}
