package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// cordonAnnotation marks a Node that a rollout or a removal has cordoned, and so must open
// again. It is on the Node, so that it stays with the cordon through a restore.
const cordonAnnotation = "coven/cordoned-for-rollout"

func unmark(n *corev1.Node) (marked bool) {
	_, marked = n.Annotations[cordonAnnotation]
	delete(n.Annotations, cordonAnnotation)
	return marked
}

// Close cordons a Node for a rollout or a removal, unless an operator has.
func (c Nodes) Close(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(n *corev1.Node) bool {
		if n.Spec.Unschedulable {
			return false
		}
		n.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, cordonAnnotation, "true")
		return true
	})
}

// Reopen undoes Close.
func (c Nodes) Reopen(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(n *corev1.Node) bool {
		n.Spec.Unschedulable = false
		return unmark(n)
	})
}

// Claim makes a rollout's cordon the operator's, so that it stays.
func (c Nodes) Claim(ctx context.Context, name string) error { return c.editNode(ctx, name, unmark) }

// Closed reports whether a rollout has cordoned the Node.
func (n *NodeCache) Closed(name string) bool {
	node := n.get(name)
	return node != nil && metav1.HasAnnotation(node.ObjectMeta, cordonAnnotation)
}
