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

type node struct{ name, address string }

func (r *run) nodesReady(ctx context.Context) error {
	list, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot list the nodes: %w", err)
	}
	var errs []error
	var nodes []node
	for _, n := range list.Items {
		found := node{name: n.Name}
		if i := slices.IndexFunc(n.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
			found.address = n.Status.Addresses[i].Address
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
