package kube

import (
	"cmp"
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

	"coven/shared/catalog"
)

// ErrWouldLose marks a drain that is refused because a pod or its data would
// not come back.
var ErrWouldLose = errors.New("the drain would lose pods or data")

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

// drainer lists every pod that a drain moves. Drain itself decides which may be lost.
func (c Nodes) drainer(ctx context.Context) *drain.Helper {
	return &drain.Helper{
		Ctx: ctx, Client: c.typed, GracePeriodSeconds: -1, IgnoreAllDaemonSets: true,
		Force: true, DeleteEmptyDirData: true, Out: io.Discard, ErrOut: io.Discard,
	}
}

func hasEnded(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// costOf is what evicting a pod destroys.
func costOf(pod corev1.Pod) Loss {
	switch {
	case hasEnded(pod) || isSystemPod(pod):
		return LoseNothing
	case metav1.GetControllerOf(&pod) == nil:
		return LosePods
	case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
		return LoseScratch
	}
	return LoseNothing
}

// podsToEvict lists a node's pods. It refuses if any costs more than allowed.
func (c Nodes) podsToEvict(ctx context.Context, node string, allowed Loss) ([]corev1.Pod, error) {
	list, errs := c.drainer(ctx).GetPodsForDeletion(node)
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	pods, refused := list.Pods(), map[Loss][]string{}
	for _, pod := range pods {
		if cost := costOf(pod); cost > allowed {
			refused[cost] = append(refused[cost], pod.Namespace+"/"+pod.Name)
		}
	}
	var causes []string
	if names := refused[LoseScratch]; names != nil {
		causes = append(causes, fmt.Sprintf("these have emptyDir data: %s; pass %s=true to lose only that data", strings.Join(names, ", "), catalog.ParamEmptyDir))
	}
	if names := refused[LosePods]; names != nil {
		causes = append(causes, fmt.Sprintf("these have no controller: %s; pass %s=true to lose them", strings.Join(names, ", "), catalog.ParamForce))
	}
	if causes != nil {
		return nil, fmt.Errorf("%w: %s", ErrWouldLose, strings.Join(causes, "; and "))
	}
	return pods, nil
}

// Cordon closes a Node to new pods, or opens it.
func (c Nodes) Cordon(ctx context.Context, name string, closed bool) error {
	node, err := c.typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	return drain.RunCordonOrUncordon(c.drainer(ctx), node, closed)
}

// Drain cordons a Node and evicts what the disruption budgets allow. It does
// not wait: until the node is empty it returns what is in the way.
func (c Nodes) Drain(ctx context.Context, name string, loss Loss) error {
	if _, err := c.podsToEvict(ctx, name, loss); err != nil {
		return err
	}
	if err := c.Cordon(ctx, name, true); IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	// A pod may have been scheduled just before the cordon.
	pods, err := c.podsToEvict(ctx, name, loss)
	if err != nil {
		return err
	}
	node, err := c.typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return cameDespiteCordon(pod, node) })
	if len(pods) == 0 {
		return nil
	}
	stopping := fmt.Errorf("waiting for pod %s/%s to stop", pods[0].Namespace, pods[0].Name)
	var free, costly []corev1.Pod
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil:
		case costOf(pod) == LoseNothing:
			free = append(free, pod)
		default:
			costly = append(costly, pod)
		}
	}
	// A drain that is held up may be given up, so it destroys nothing until every budget allows it.
	if err := c.evictAll(ctx, free); err != nil {
		return err
	}
	if err := c.evictAll(ctx, costly, metav1.DryRunAll); err != nil {
		return err
	}
	return cmp.Or(c.evictAll(ctx, costly), stopping)
}

// evictAll tries every pod, and returns the first refusal.
func (c Nodes) evictAll(ctx context.Context, pods []corev1.Pod, dryRun ...string) (err error) {
	for _, pod := range pods {
		err = cmp.Or(err, c.evict(ctx, pod, dryRun))
	}
	return err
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

func (c Nodes) evict(ctx context.Context, pod corev1.Pod, dryRun []string) error {
	eviction := policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: &metav1.DeleteOptions{DryRun: dryRun}}
	// A refusal may ask the client to retry in ten seconds, which the typed call obeys.
	err := c.typed.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(&eviction).Do(ctx).Error()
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
func (c Nodes) budgetOf(ctx context.Context, pod corev1.Pod) string {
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
