package kube

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
)

func TestIdlePolicy(t *testing.T) {
	policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shut"}}
	daemon := func(image string, ready int32) runtime.Object {
		d := &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{NumberReady: ready}}
		d.Spec.Template.Spec.HostNetwork = true
		d.Spec.Template.Spec.Containers = []corev1.Container{{Image: image, SecurityContext: &corev1.SecurityContext{Privileged: new(true)}}}
		return d
	}
	const controller = "r.test/networking/kube-network-policies:v1"
	for name, c := range map[string]struct {
		objects []runtime.Object
		want    string
	}{
		"no policy":                      {nil, ""},
		"another daemon":                 {[]runtime.Object{policy, daemon("r.test/kube-proxy:v1", 1)}, "shop/shut"},
		"a controller":                   {[]runtime.Object{policy, daemon(controller, 1)}, ""},
		"a controller that does not run": {[]runtime.Object{policy, daemon(controller, 0)}, "shop/shut"},
	} {
		if got, err := (&Client{typed: fake.NewClientset(c.objects...)}).IdlePolicy(t.Context()); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
