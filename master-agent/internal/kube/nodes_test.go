package kube

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func TestMark(t *testing.T) {
	foreign := corev1.Taint{Key: "foreign", Effect: corev1.TaintEffectNoExecute}
	want := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"foreign": "kept", "pool": "edited"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{foreign, {Key: "gpu", Value: "edited", Effect: corev1.TaintEffectNoSchedule}}},
	}
	registered := want.DeepCopy()
	registered.Spec.Taints = append(registered.Spec.Taints, corev1.Taint{Key: catalog.UnmarkedTaint, Effect: corev1.TaintEffectNoSchedule})
	c := Nodes{typed: fake.NewClientset(registered)}
	m := Marks{
		Pool:    spec.Pool{Labels: map[string]string{"pool": "a"}, Taints: []catalog.Taint{{Key: "gpu", Value: "yes", Effect: "NoSchedule"}}},
		Subnets: catalog.Ranges{netip.MustParsePrefix("10.1.2.0/24"), netip.MustParsePrefix("fd00:0:0:2::/64")},
		Secret:  []byte("the model's"),
	}
	mark := func(step string, wantChange bool) {
		t.Helper()
		changed := false
		if err := c.Mark(t.Context(), "n", m, func(_ string, do func() error) error { changed = true; return do() }); err != nil {
			t.Fatal(err)
		}
		got, err := c.typed.CoreV1().Nodes().Get(t.Context(), "n", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want.Labels, got.Labels) + cmp.Diff(want.Spec, got.Spec); diff != "" || changed != wantChange {
			t.Errorf("%s: changed is %t; -want +got:\n%s", step, changed, diff)
		}
	}

	want.Labels["pool"], want.Spec.Taints[1].Value = "a", "yes"
	want.Spec.PodCIDR, want.Spec.PodCIDRs = "10.1.2.0/24", []string{"10.1.2.0/24", "fd00:0:0:2::/64"}
	mark("first", true)
	mark("again", false)

	m.Subnets = catalog.Ranges{netip.MustParsePrefix("10.1.3.0/24")}
	mark("a subnet is set only once", false)

	m.Unrelated, want.Spec.Taints = true, append(want.Spec.Taints, corev1.Taint{Key: UnrelatedTaint, Effect: corev1.TaintEffectNoSchedule})
	mark("unrelated", true)
	mark("still unrelated", false)

	m.Unrelated, want.Spec.Taints = false, want.Spec.Taints[:2]
	mark("related again", true)

	m.Labels, m.Taints = map[string]string{"tier": "web"}, nil
	want.Labels, want.Spec.Taints = map[string]string{"foreign": "kept", "tier": "web"}, want.Spec.Taints[:1]
	mark("what the options no longer have comes off", true)
	mark("and stays off", false)

	forged := want.DeepCopy()
	forged.Annotations = map[string]string{marksAnnotation: Marks{Secret: []byte("a kubelet's guess")}.sign("n", "foreign foreign:NoExecute")}
	if _, err := c.typed.CoreV1().Nodes().Update(t.Context(), forged, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	mark("a forged note takes nothing off", true)

	if err := c.Mark(t.Context(), "absent", m, nil); !IsNotFound(err) {
		t.Errorf("a missing node gives %v", err)
	}
}
