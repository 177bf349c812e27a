package ingress

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	declared "coven/templates/ingress"
)

// podOn is a pod with so many addresses of its own.
func podOn(ready corev1.ConditionStatus, families int, hostIPs ...string) (pod corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	pod.Status.PodIPs = make([]corev1.PodIP, families)
	for _, ip := range hostIPs {
		pod.Status.HostIPs = append(pod.Status.HostIPs, corev1.HostIP{IP: ip})
	}
	return pod
}

func TestAddresses(t *testing.T) {
	const ready, unready = corev1.ConditionTrue, corev1.ConditionFalse
	one, two, leaving := podOn(ready, 1, "192.0.2.1"), podOn(ready, 1, "192.0.2.2"), podOn(ready, 1, "192.0.2.3")
	leaving.DeletionTimestamp = &metav1.Time{}
	for name, c := range map[string]struct {
		balancer []corev1.LoadBalancerIngress
		pods     []corev1.Pod
		want     string
	}{
		"a balancer":        {[]corev1.LoadBalancerIngress{{IP: "192.0.2.9", IPMode: new(corev1.LoadBalancerIPModeVIP)}}, []corev1.Pod{one}, "192.0.2.9"},
		"a balancer's name": {[]corev1.LoadBalancerIngress{{Hostname: "lb.example"}}, []corev1.Pod{one}, "lb.example"},
		"no balancer":       {nil, []corev1.Pod{two, leaving, podOn(unready, 1, "192.0.2.4"), one}, "192.0.2.1 192.0.2.2"},
		"dual stack":        {nil, []corev1.Pod{podOn(ready, 2, "192.0.2.1", "2001:db8::1"), podOn(ready, 1, "192.0.2.2", "2001:db8::2")}, "192.0.2.1 192.0.2.2 2001:db8::1"},
		"nothing":           {},
	} {
		var got []string
		for _, a := range addresses(c.balancer, c.pods) {
			got = append(got, a.IP+a.Hostname)
			if proxied := a.IPMode != nil && *a.IPMode == corev1.LoadBalancerIPModeProxy; proxied != (a.IP != "") {
				t.Errorf("%s: %+v has the wrong mode", name, a)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	var many []corev1.Pod
	for i := range 40 {
		many = append(many, podOn(ready, 1, fmt.Sprint("192.0.2.", i)))
	}
	if got := addresses(nil, many); len(got) != maxAddresses {
		t.Errorf("a large cluster has %d addresses, which a Gateway cannot show", len(got))
	}
}

func TestAnIngressThatNothingServesIsNamed(t *testing.T) {
	now := time.Unix(2e9, 0)
	ingress := func(age time.Duration, class string, addresses int) runtime.Object {
		i := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", CreationTimestamp: metav1.NewTime(now.Add(-age))}}
		i.Spec.IngressClassName, i.Status.LoadBalancer.Ingress = &class, make([]networkingv1.IngressLoadBalancerIngress, addresses)
		return i
	}
	for name, c := range map[string]struct {
		objects []runtime.Object
		warns   bool
	}{
		"no controller":              {[]runtime.Object{ingress(time.Minute, "nginx", 0)}, true},
		"Coven's was turned off":     {[]runtime.Object{ingress(time.Minute, declared.Class, 1)}, true},
		"just made":                  {[]runtime.Object{ingress(time.Second, "nginx", 0)}, false},
		"a controller with no class": {[]runtime.Object{ingress(time.Minute, "gce", 1)}, false},
		"a class":                    {[]runtime.Object{ingress(time.Minute, "nginx", 0), &networkingv1.IngressClass{}}, false},
	} {
		got, err := unservedIngresses(t.Context(), fake.NewClientset(c.objects...), now)
		if err != nil || (len(got) > 0) != c.warns || c.warns && !strings.Contains(got[0].Error(), "ns/web; set the masters' option ingress") {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestOnlyDefinitionsInOtherVersionsAreOutdated(t *testing.T) {
	got := outdated([]*metav1.APIResourceList{
		{GroupVersion: gatewayGroup + "/v1", APIResources: []metav1.APIResource{{Name: "gateways"}}},
		{GroupVersion: gatewayGroup + "/v1alpha2", APIResources: []metav1.APIResource{{Name: "gateways"}, {Name: "tlsroutes"}, {Name: "tcproutes"}}},
		{GroupVersion: "other.example/v2", APIResources: []metav1.APIResource{{Name: "httproutes"}}},
	})
	if fmt.Sprint(got) != "[tlsroutes in v1]" {
		t.Errorf("got %q", got)
	}
}
