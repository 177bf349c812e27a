package checks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// node is a Ready node. Its address is the first internal one, and address6 is empty if none is IPv6.
type node struct{ name, address, address6 string }

// nodeSet finds the cluster's nodes for the other checks.
type nodeSet struct {
	client kubernetes.Interface
	// wanted are the names of nodes that must exist.
	wanted []string
	// ready is sorted by name, and set once allReady has passed.
	ready []node
}

func (s *nodeSet) allReady(ctx context.Context) error {
	list, err := s.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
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
	for _, name := range s.wanted {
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
	s.ready = nodes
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
