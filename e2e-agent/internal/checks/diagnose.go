package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func podReady(p corev1.Pod) bool {
	return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (w *workspace) warnings(ctx context.Context, namespace string) []corev1.Event {
	return w.events(ctx, namespace, "type="+corev1.EventTypeWarning)
}

// recentEvents formats an object's last Events, as a suffix for an error.
func (w *workspace) recentEvents(ctx context.Context, namespace, kind, name string) string {
	const most = 3
	var told []string
	for _, e := range w.events(ctx, namespace, "involvedObject.name="+name) {
		if e.InvolvedObject.Kind == kind && e.InvolvedObject.Name == name {
			told = append(told, explain(e.Reason, e.Message))
		}
	}
	if len(told) == 0 {
		return ""
	}
	return fmt.Sprintf("; Events of %s %s: %s", kind, name, strings.Join(told[max(len(told)-most, 0):], " | "))
}

// events lists events, oldest first. They only add detail to a failure, so a failure
// to read them is not reported.
func (w *workspace) events(ctx context.Context, namespace, selector string) []corev1.Event {
	list, err := w.client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return nil
	}
	when := func(e corev1.Event) time.Time {
		if e.LastTimestamp.IsZero() {
			return e.EventTime.Time
		}
		return e.LastTimestamp.Time
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return when(a).Compare(when(b)) })
	return list.Items
}

func (w *workspace) whyPodsNotReady(ctx context.Context, pods []corev1.Pod) error {
	warnings := w.warnings(ctx, w.namespace)
	var errs []error
	for _, p := range pods {
		errs = append(errs, whyPodNotReady(p, warnings))
	}
	return errors.Join(errs...)
}

// whyPodNotReady says why a pod is not ready. A sandbox that cannot start shows only in the events.
func whyPodNotReady(p corev1.Pod, warnings []corev1.Event) error {
	name, cause := p.Name, podState(p)
	if p.Spec.NodeName != "" {
		name += " on node " + p.Spec.NodeName
	}
	for _, e := range slices.Backward(warnings) {
		if e.InvolvedObject.Kind == "Pod" && e.InvolvedObject.Name == p.Name {
			if warning := explain(e.Reason, e.Message); !strings.Contains(cause, strings.TrimSpace(e.Message)) {
				cause += "; " + warning
			}
			break
		}
	}
	return fmt.Errorf("pod %s is not ready: %s", name, cause)
}

func podState(p corev1.Pod) string {
	if p.DeletionTimestamp != nil {
		return "it is being deleted"
	}
	if p.Status.Reason != "" {
		return explain(p.Status.Reason, p.Status.Message)
	}
	for _, c := range p.Status.ContainerStatuses {
		switch s := c.State; {
		case s.Waiting != nil:
			return explain(s.Waiting.Reason, s.Waiting.Message)
		case s.Terminated != nil:
			return explain(fmt.Sprintf("container %s exited with status %d", c.Name, s.Terminated.ExitCode), s.Terminated.Message)
		}
	}
	for _, c := range p.Status.Conditions {
		if c.Status != corev1.ConditionTrue && c.Reason != "" {
			return explain(c.Reason, c.Message)
		}
	}
	if p.Spec.NodeName == "" {
		return "the scheduler has not placed it"
	}
	return "the kubelet has not started it"
}

func explain(reason, message string) string {
	if message == "" {
		return reason
	}
	return reason + ": " + oneLine(message)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
