//go:build cluster

package recovery

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	h "coven/test/harness"
)

// objects holds all that the API lists, by "RESOURCE NAMESPACE/NAME", with a pod's node after that.
type objects map[string]*unstructured.Unstructured

func listAll(t *testing.T, m *h.Model) objects {
	t.Helper()
	config := rest.CopyConfig(m.Kube(t).Config)
	config.WarningHandler = rest.NoWarnings{}
	client, err := dynamic.NewForConfig(config)
	h.Must(t, err)
	groups, err := m.Kube(t).Discovery().ServerPreferredResources()
	h.Must(t, err)
	all := objects{}
	for _, group := range groups {
		version, err := schema.ParseGroupVersion(group.GroupVersion)
		h.Must(t, err)
		for _, r := range group.APIResources {
			if !slices.Contains(r.Verbs, "list") {
				continue
			}
			list, err := client.Resource(version.WithResource(r.Name)).List(t.Context(), metav1.ListOptions{})
			h.Must(t, err)
			for _, item := range list.Items {
				node, _, _ := unstructured.NestedString(item.Object, "spec", "nodeName")
				all[strings.TrimSpace(r.Name+" "+item.GetNamespace()+"/"+item.GetName()+" "+node)] = &item
			}
		}
	}
	return all
}

// An exception is a set of objects that a restore need not bring back as they were.
type exception struct {
	why, pattern string
	// only names the fields that may differ. Without it the objects may come and go.
	only string
}

var exceptions = []exception{
	{why: "what happens is reported", pattern: `^events `},
	{why: "it is computed on each request", pattern: `^componentstatuses `},
	{why: "heartbeats and elections go on", pattern: `^leases `},
	{why: "the lost master and the removed worker go, and two nodes come", pattern: `^(nodes|csinodes) /(master-\d+|worker-[12])$`},
	{why: "so do their pods", pattern: `^pods kube-system/\S+ (master-\d+|worker-[12])$`},
	{why: "CoreDNS replaces the pods that it loses with them", pattern: `^(pods kube-system/coredns-|endpoints kube-system/kube-dns$|endpointslices kube-system/kube-dns-)`},
	{why: "the API server has a new address", pattern: `^(endpoints|endpointslices) default/kubernetes$`},
	{why: "removed units are shut out", pattern: `^validatingadmissionpolic(ies|ybindings) /coven-removed-units$`},
	{why: "the restore admits the key of a new folder", pattern: `^clusterrolebindings /coven:operators$`, only: "subjects"},
	{why: "it names the nodes, which come and go", pattern: `^clusterrolebindings /coven:network-policy$`, only: "subjects"},
	{why: "the survivor reports its status, and has the later label", pattern: `^nodes /worker-0$`, only: "status metadata.labels metadata.annotations"},
	{why: "a kubelet fills this in some time after the start", pattern: `^pods \S+ worker-0$`, only: "status.resources"},
	{why: "their status counts pods", pattern: `^(daemonsets|deployments|replicasets|poddisruptionbudgets) kube-system/`, only: "status"},
}

func (e exception) trim(o *unstructured.Unstructured) map[string]any {
	o = o.DeepCopy()
	for field := range strings.FieldsSeq(e.only + " metadata.resourceVersion metadata.managedFields") {
		unstructured.RemoveNestedField(o.Object, strings.Split(field, ".")...)
	}
	return o.Object
}

// wantSame compares whole objects, down to their resource versions.
func wantSame(t *testing.T, before, after objects) {
	t.Helper()
	both := maps.Clone(before)
	maps.Copy(both, after)
	same := 0
	for _, name := range slices.Sorted(maps.Keys(both)) {
		was, is := before[name], after[name]
		i := slices.IndexFunc(exceptions, func(e exception) bool { return regexp.MustCompile(e.pattern).MatchString(name) })
		switch {
		case i >= 0 && exceptions[i].only == "":
		case was == nil || is == nil:
			t.Errorf("%s: there before: %t; there after: %t", name, was != nil, is != nil)
		case i >= 0:
			if diff := cmp.Diff(exceptions[i].trim(was), exceptions[i].trim(is)); diff != "" {
				t.Errorf("%s may differ only in that %s:\n%s", name, exceptions[i].why, diff)
			}
		case !cmp.Equal(was.Object, is.Object):
			t.Errorf("%s differs:\n%s", name, cmp.Diff(was.Object, is.Object))
		default:
			same++
		}
	}
	t.Logf("%d objects before, %d after, %d of them the same in every field", len(before), len(after), same)
}
