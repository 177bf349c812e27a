package upstream

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestOnlyNodesThatTakePodsAreCounted(t *testing.T) {
	node := func(name string, ready corev1.ConditionStatus, spec corev1.NodeSpec) *corev1.Node {
		status := corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec, Status: status}
	}
	tainted := func(effect corev1.TaintEffect) corev1.NodeSpec {
		return corev1.NodeSpec{Taints: []corev1.Taint{{Key: "k", Effect: effect}}}
	}
	client := fake.NewSimpleClientset(
		node("plain", corev1.ConditionTrue, corev1.NodeSpec{}),
		node("reluctant", corev1.ConditionTrue, tainted(corev1.TaintEffectPreferNoSchedule)),
		node("master", corev1.ConditionTrue, tainted(corev1.TaintEffectNoSchedule)),
		node("cordoned", corev1.ConditionTrue, corev1.NodeSpec{Unschedulable: true}),
		node("lost", corev1.ConditionUnknown, corev1.NodeSpec{}),
	)
	if count, err := CountNodes(t.Context(), client); count != 2 || err != nil {
		t.Errorf("got %d, %v", count, err)
	}
}
