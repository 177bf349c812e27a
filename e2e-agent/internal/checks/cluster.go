package checks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// node is a Ready node. Its address is the first internal one, and address6 is empty if none is IPv6.
type node struct{ name, address, address6 string }

func (r *run) nodesReady(ctx context.Context) error {
	list, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot list the nodes: %w", err)
	}
	var errs []error
	var nodes []node
	for _, n := range list.Items {
		found := node{name: n.Name}
		for _, a := range n.Status.Addresses {
			if a.Type != corev1.NodeInternalIP {
				continue
			}
			if found.address = cmp.Or(found.address, a.Address); isIPv6(a.Address) {
				found.address6 = a.Address
			}
		}
		if err := checkNode(n); err != nil {
			errs = append(errs, err)
		} else if found.address == "" {
			errs = append(errs, fmt.Errorf("node %s has no internal address", n.Name))
		}
		nodes = append(nodes, found)
	}
	for _, name := range r.Nodes {
		if !slices.ContainsFunc(nodes, func(n node) bool { return n.name == name }) {
			errs = append(errs, fmt.Errorf("node %s has not registered", name))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	if len(nodes) == 0 {
		return errors.New("the cluster has no nodes")
	}
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Compare(a.name, b.name) })
	r.nodes = nodes
	return nil
}

func checkNode(n corev1.Node) error {
	for _, c := range n.Status.Conditions {
		if c.Type != corev1.NodeReady {
			continue
		}
		if c.Status == corev1.ConditionTrue {
			return nil
		}
		return fmt.Errorf("node %s is not Ready: %s", n.Name, explain(c.Reason, c.Message))
	}
	return fmt.Errorf("node %s is not Ready: its kubelet has not reported", n.Name)
}

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

var components = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// controlPlaneHealthy finds the masters by their static pods, since an operator may
// drop their label. The label adds a master that shows no static pod at all.
func (r *run) controlPlaneHealthy(ctx context.Context) error {
	if err := r.remote.ready(ctx); err != nil {
		return fmt.Errorf("the API server is not ready: %w", err)
	}
	list, err := r.client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "component"})
	if err != nil {
		return fmt.Errorf("cannot list the control plane's pods: %w", err)
	}
	labelled, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: controlPlaneLabel})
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
				errs = append(errs, whyPodNotReady(p, r.warnings(ctx, p.Namespace)))
			}
		}
	}
	return errors.Join(errs...)
}
