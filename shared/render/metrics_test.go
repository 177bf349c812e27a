package render

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"coven/shared/payload"
	"coven/templates/addon"
	"coven/templates/metricsserver"
)

const metricsImage = "localhost/coven/metrics-server:v3"

// renderWithPart renders a payload that has metrics-server.
func renderWithPart(t *testing.T, metrics, oneNode bool) []*unstructured.Unstructured {
	t.Helper()
	p, v := testPayload(t), values
	p.Files = append(p.Files, payload.File{Image: metricsImage})
	v.Options.Declared.On, v.OneNode = map[string]bool{"metrics-server": metrics}, oneNode
	objects, err := renderObjects(p, v)
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestMetricsAddsObjectsOnlyWhenAskedFor(t *testing.T) {
	off, on := renderWithPart(t, false, false), renderWithPart(t, true, false)
	if diff := cmp.Diff(mustRender(t, values), off); diff != "" {
		t.Errorf("the part alone changes the add-ons:\n%s", diff)
	}
	if last := on[len(on)-1]; last.GetKind() != "APIService" || last.GetNamespace() != "" {
		t.Errorf("the last object is %v", last)
	}
}

func TestMetricsServerDeployment(t *testing.T) {
	for oneNode, replicas := range map[bool]int32{false: 2, true: 1} {
		objects := renderWithPart(t, true, oneNode)
		found, err := find(objects, "Deployment", "metrics-server")
		if err != nil {
			t.Fatal(err)
		}
		var d appsv1.Deployment
		if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(found.Object, &d, true); err != nil {
			t.Fatal(err)
		}
		pod := d.Spec.Template.Spec
		c := pod.Containers[0]
		if *d.Spec.Replicas != replicas || c.Image != metricsImage || !*pod.SecurityContext.RunAsNonRoot || c.ReadinessProbe == nil {
			t.Errorf("with OneNode %t, it is %v", oneNode, found)
		}
		if args := strings.Join(c.Args, " "); strings.Contains(args, "insecure") || !strings.Contains(args, "--kubelet-certificate-authority=") {
			t.Errorf("it does not verify kubelets: %s", args)
		}
	}
}

func TestMetricsNeedsThePart(t *testing.T) {
	p, v := testPayload(t), values
	p.Kubernetes, v.Options.Declared.On = "v1.36.3", map[string]bool{"metrics-server": true}
	addons, err := render([]addon.Addon{metricsserver.Addon}, func(string) *payload.Payload { return p }, v)
	if err != nil || len(addons[0].Rendered) > 0 {
		t.Fatalf("got %v, %v", addons, err)
	}
	err = addons[0].Lacking
	for _, want := range []string{"coven payload build --kubernetes 1.36", "coven upgrade --payload", "attach"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
}
