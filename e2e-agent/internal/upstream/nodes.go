package upstream

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// CountNodes counts the nodes that take the tests' pods. The suite counts them only in its first process,
// so unless it is told the number, its other processes skip every test that needs two nodes.
func CountNodes(ctx context.Context, client kubernetes.Interface) (count int, err error) {
	list, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, fmt.Errorf("cannot list the nodes: %w", err)
	}
	ready := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	repels := func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	for _, n := range list.Items {
		if !n.Spec.Unschedulable && slices.ContainsFunc(n.Status.Conditions, ready) && !slices.ContainsFunc(n.Spec.Taints, repels) {
			count++
		}
	}
	return count, nil
}
