package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
)

// Nodes marks, cordons, drains and deletes Nodes.
type Nodes struct{ typed kubernetes.Interface }

// Mark puts the marks on a Node. A missing Node is an error that IsNotFound.
func (c Nodes) Mark(ctx context.Context, name string, m Marks, change Changer) error {
	live, err := c.typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if _, differs := m.on(live); !differs {
		return nil
	}
	return change("set the labels, taints and subnet of node "+name, func() error {
		return c.updateNode(ctx, name, func(n *corev1.Node) bool {
			marked, differs := m.on(n)
			*n = *marked
			return differs
		})
	})
}

// updateNode edits the newest Node, and again if another writer comes between.
func (c Nodes) updateNode(ctx context.Context, name string, edit func(*corev1.Node) (changed bool)) error {
	nodes := c.typed.CoreV1().Nodes()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err == nil && edit(node) {
			_, err = nodes.Update(ctx, node, metav1.UpdateOptions{FieldManager: manager})
		}
		return err
	})
}

// editNode is updateNode, where a missing Node is no error.
func (c Nodes) editNode(ctx context.Context, name string, edit func(*corev1.Node) (changed bool)) error {
	if err := c.updateNode(ctx, name, edit); err != nil && !IsNotFound(err) {
		return fmt.Errorf("cannot change node %s: %w", name, err)
	}
	return nil
}

// IsNotFound reports whether err says that there is no such object.
func IsNotFound(err error) bool { return apierrors.IsNotFound(err) }

// DeleteNode deletes a Node, and the pods that were bound to it. Kubernetes
// would collect those a minute later, and send them traffic until then.
func (c Nodes) DeleteNode(ctx context.Context, name string) error {
	if err := c.typed.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !IsNotFound(err) {
		return fmt.Errorf("cannot delete node %s: %w", name, err)
	}
	return c.deletePods(ctx, name)
}

func isOutOfService(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }

// DeclareLost taints a node as out of service, so that Kubernetes detaches its volumes without waiting for its kubelet.
func (c Nodes) DeclareLost(ctx context.Context, name string, change Changer) error {
	if err := c.taintNoExecute(ctx, name, corev1.TaintNodeOutOfService, change); err != nil {
		return err
	}
	return c.deletePods(ctx, name)
}

// Vacate taints a node so that the pods which a drain leaves, such as those of DaemonSets, stop gracefully.
func (c Nodes) Vacate(ctx context.Context, name string, change Changer) error {
	return c.taintNoExecute(ctx, name, "coven/leaving", change)
}

func (c Nodes) taintNoExecute(ctx context.Context, name, key string, change Changer) error {
	nodes := c.typed.CoreV1().Nodes()
	live, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if err == nil && !slices.ContainsFunc(live.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key }) {
		live.Spec.Taints = append(live.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute})
		err = change("taint node "+name+" with "+key, func() error {
			_, err := nodes.Update(ctx, live, metav1.UpdateOptions{FieldManager: manager})
			return err
		})
	}
	if err != nil && !IsNotFound(err) {
		return fmt.Errorf("cannot taint node %s: %w", name, err)
	}
	return nil
}

func (c Nodes) deletePods(ctx context.Context, name string) error {
	pods, err := c.typed.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if err != nil {
		return fmt.Errorf("cannot list the pods of node %s: %w", name, err)
	}
	for _, p := range pods.Items {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &p.UID}}
		if err := c.typed.CoreV1().Pods(p.Namespace).Delete(ctx, p.Name, options); err != nil && !IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("cannot delete pod %s/%s: %w", p.Namespace, p.Name, err)
		}
	}
	return nil
}

// NodeCache is a live copy of the cluster's Nodes, without their status.
type NodeCache struct {
	store    cache.Store
	informer cache.Controller
}

// Watch prepares a copy that calls wake on each change, once it runs.
func (c Nodes) Watch(wake func()) *NodeCache {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    &corev1.Node{},
		ListerWatcher: reconnecting(cache.NewListWatchFromClient(c.typed.CoreV1().RESTClient(), "nodes", "", fields.Everything())),
		Handler:       onAnyEvent(wake),
		Transform: func(object any) (any, error) {
			if n, ok := object.(*corev1.Node); ok {
				n.Status, n.ManagedFields = corev1.NodeStatus{}, nil
			}
			return object, nil
		},
	})
	return &NodeCache{store, informer}
}

// Run keeps the copy current until ctx ends.
func (n *NodeCache) Run(ctx context.Context) { n.informer.RunWithContext(ctx) }

func (n *NodeCache) get(name string) *corev1.Node {
	// A store in memory has no errors.
	object, _, _ := n.store.GetByKey(name)
	node, _ := object.(*corev1.Node)
	return node
}

// Has reports whether the Node exists.
func (n *NodeCache) Has(name string) bool { return n.get(name) != nil }

// OutOfService reports whether the Node is declared lost.
func (n *NodeCache) OutOfService(name string) bool {
	node := n.get(name)
	return node != nil && slices.ContainsFunc(node.Spec.Taints, isOutOfService)
}

// Lacks reports whether the Node exists without all of the marks.
func (n *NodeCache) Lacks(name string, m Marks) bool {
	node := n.get(name)
	if node == nil {
		return false
	}
	_, differs := m.on(node)
	return differs
}

// cordonAnnotation marks a Node that a rollout or a removal has cordoned, and so must open
// again. It is on the Node, so that it stays with the cordon through a restore.
const cordonAnnotation = "coven/cordoned-for-rollout"

func unmark(n *corev1.Node) (marked bool) {
	_, marked = n.Annotations[cordonAnnotation]
	delete(n.Annotations, cordonAnnotation)
	return marked
}

// CordonTemporarily cordons a Node for a rollout or a removal, unless an operator has.
func (c Nodes) CordonTemporarily(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(n *corev1.Node) bool {
		if n.Spec.Unschedulable {
			return false
		}
		n.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, cordonAnnotation, "true")
		return true
	})
}

// Uncordon undoes CordonTemporarily.
func (c Nodes) Uncordon(ctx context.Context, name string) error {
	return c.editNode(ctx, name, func(n *corev1.Node) bool {
		n.Spec.Unschedulable = false
		return unmark(n)
	})
}

// Claim makes a rollout's cordon the operator's, so that it stays.
func (c Nodes) Claim(ctx context.Context, name string) error { return c.editNode(ctx, name, unmark) }

// Cordoned reports whether a rollout has cordoned the Node.
func (n *NodeCache) Cordoned(name string) bool {
	node := n.get(name)
	return node != nil && metav1.HasAnnotation(node.ObjectMeta, cordonAnnotation)
}
