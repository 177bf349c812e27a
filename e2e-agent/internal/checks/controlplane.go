package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

var components = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// controlPlaneHealthy finds the masters by their static pods, since an operator may
// drop their label. The label adds a master that shows no static pod at all.
func controlPlaneHealthy(ctx context.Context, w *workspace) error {
	if err := w.remote.ready(ctx); err != nil {
		return fmt.Errorf("the API server is not ready: %w", err)
	}
	list, err := w.client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "component"})
	if err != nil {
		return fmt.Errorf("cannot list the control plane's pods: %w", err)
	}
	labelled, err := w.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: controlPlaneLabel})
	if err != nil {
		return fmt.Errorf("cannot list the control plane's nodes: %w", err)
	}
	type place struct{ node, component string }
	pods := map[place]corev1.Pod{}
	var masters []string
	for _, p := range list.Items {
		if _, static := p.Annotations[corev1.MirrorPodAnnotationKey]; static && slices.Contains(components, p.Labels["component"]) {
			pods[place{p.Spec.NodeName, p.Labels["component"]}] = p
			masters = append(masters, p.Spec.NodeName)
		}
	}
	for _, n := range labelled.Items {
		masters = append(masters, n.Name)
	}
	if len(masters) == 0 {
		return errors.New("no node shows a static pod of the control plane")
	}
	slices.Sort(masters)
	var errs []error
	for _, master := range slices.Compact(masters) {
		for _, component := range components {
			if p, ok := pods[place{master, component}]; !ok {
				errs = append(errs, fmt.Errorf("node %s has no %s static pod", master, component))
			} else if !podReady(p) {
				errs = append(errs, whyPodNotReady(p, w.warnings(ctx, p.Namespace)))
			}
		}
	}
	return errors.Join(errs...)
}
