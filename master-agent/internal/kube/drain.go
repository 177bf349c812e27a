package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubectl/pkg/drain"
)

// ErrWouldLose marks a drain that is refused because a pod or its data would
// not come back.
var ErrWouldLose = errors.New("pass force=true to lose them")

// Loss is what a drain may destroy.
type Loss int

// Each includes the one before.
const (
	LoseNothing Loss = iota
	// LoseScratch is the emptyDir data of pods that a controller makes anew.
	LoseScratch
	// LosePods is also the pods that have no controller.
	LosePods
)

func (c *Client) drainer(ctx context.Context, loss Loss) *drain.Helper {
	return &drain.Helper{
		Ctx: ctx, Client: c.typed, GracePeriodSeconds: -1, IgnoreAllDaemonSets: true,
		Force: loss >= LosePods, DeleteEmptyDirData: loss >= LoseScratch, Out: io.Discard, ErrOut: io.Discard,
	}
}

// Cordon closes a Node to new pods, or opens it.
func (c *Client) Cordon(ctx context.Context, name string, closed bool) error {
	node, err := c.typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	return drain.RunCordonOrUncordon(c.drainer(ctx, LoseNothing), node, closed)
}

// Drain cordons a Node and evicts what the disruption budgets allow. It does
// not wait: until the node is empty it returns what is in the way.
func (c *Client) Drain(ctx context.Context, name string, loss Loss) error {
	d := c.drainer(ctx, loss)
	list, refusals := d.GetPodsForDeletion(name)
	if list == nil {
		return errors.Join(refusals...)
	}
	if len(refusals) > 0 {
		// The library's messages name kubectl's flags between brackets.
		what, rest, refused := strings.Cut(refusals[0].Error(), " (use ")
		if !refused {
			return errors.Join(refusals...)
		}
		_, pods, _ := strings.Cut(rest, "): ")
		return fmt.Errorf("%s: %s; %w", what, pods, ErrWouldLose)
	}
	if err := c.Cordon(ctx, name, true); IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	// A pod may have been scheduled just before the cordon.
	if list, refusals = d.GetPodsForDeletion(name); len(refusals) > 0 {
		return errors.Join(refusals...)
	}
	node, err := c.typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var held, stopping error
	for _, pod := range list.Pods() {
		if cameDespiteCordon(pod, node) {
			continue
		}
		stopping = fmt.Errorf("waiting for pod %s/%s to stop", pod.Namespace, pod.Name)
		if pod.DeletionTimestamp != nil {
			continue
		}
		if err := c.evict(ctx, pod); held == nil {
			held = err
		}
	}
	if held != nil {
		return held
	}
	return stopping
}

// cameDespiteCordon is true of a pod that would come back however often it was evicted.
func cameDespiteCordon(pod corev1.Pod, node *corev1.Node) bool {
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil && !pod.CreationTimestamp.Before(taint.TimeAdded) {
			return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
				return (t.Key == "" || t.Key == taint.Key) && (t.Effect == "" || t.Effect == taint.Effect)
			})
		}
	}
	return false
}

func (c *Client) evict(ctx context.Context, pod corev1.Pod) error {
	// A refusal may ask the client to retry in ten seconds, which the typed call obeys.
	err := c.typed.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}).Do(ctx).Error()
	switch {
	case err == nil || IsNotFound(err):
		return nil
	case apierrors.IsTooManyRequests(err):
		if budget := c.budgetOf(ctx, pod); budget != "" {
			return fmt.Errorf("pod %s/%s is held by budget %[1]s/%[3]s; scale its workload up, or relax the budget", pod.Namespace, pod.Name, budget)
		}
	}
	return fmt.Errorf("cannot evict pod %s/%s: %w", pod.Namespace, pod.Name, err)
}

// budgetOf names the pod's disruption budget; "" if it cannot be found.
func (c *Client) budgetOf(ctx context.Context, pod corev1.Pod) string {
	budgets, err := c.typed.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return ""
	}
	for _, b := range budgets.Items {
		if s, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil && s.Matches(labels.Set(pod.Labels)) {
			return b.Name
		}
	}
	return ""
}
