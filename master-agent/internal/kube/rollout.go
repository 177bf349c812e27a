package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/shared/host"
	"coven/shared/payload"
	"coven/templates"
	"coven/templates/addon"
)

// A new pod will not come up if it has restarted so often, or is not ready after so long.
const (
	maxRestarts     = 2
	podReadyTimeout = 4 * time.Minute
)

// importTimeout is how long a pod may lack the image of an optional add-on.
const importTimeout = 2 * time.Minute

// quotedLines is more than one, since standard output and standard error may be logged out of order.
const quotedLines = 3

// Failure says that an object cannot work as it is, so that waiting is of no use.
type Failure struct{ error }

// AsFailure wraps err in a Failure if it is the API's refusal of an object.
func AsFailure(err error) error {
	// The API answers a field that its type lacks with a bare 500.
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || err != nil && isSchemaError(err) {
		return &Failure{err}
	}
	return err
}

func isSchemaError(err error) bool {
	return strings.Contains(err.Error(), "failed to create typed patch object")
}

// PodTemplate is that of a workload; nil for any other object.
func PodTemplate(o Object) map[string]any {
	template, _, _ := unstructured.NestedMap(o.Object, "spec", "template")
	return template
}

// RolledOut returns what a DaemonSet or a Deployment waits for, which is a Failure
// if a new pod cannot run. Other objects wait for nothing.
func (c Workloads) RolledOut(ctx context.Context, o Object) error {
	if PodTemplate(o) == nil {
		return nil
	}
	w, err := c.workload(ctx, o)
	if err != nil {
		return err
	}
	have, want, done := w.progress()
	if done {
		return nil
	}
	if err := c.checkPods(ctx, w); err != nil {
		return err
	}
	return fmt.Errorf("%s has %d of %d pods replaced and ready", Describe(o), have, want)
}

// workload has the fields of both a DaemonSet and a Deployment.
type workload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int32                  `json:"replicas"`
		Selector *metav1.LabelSelector  `json:"selector"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration     int64 `json:"observedGeneration"`
		Replicas               int32 `json:"replicas"`
		UpdatedReplicas        int32 `json:"updatedReplicas"`
		AvailableReplicas      int32 `json:"availableReplicas"`
		DesiredNumberScheduled int32 `json:"desiredNumberScheduled"`
		UpdatedNumberScheduled int32 `json:"updatedNumberScheduled"`
		NumberAvailable        int32 `json:"numberAvailable"`
	} `json:"status"`
}

// progress does not wait for a Deployment's replicas that have no node to run on.
func (w workload) progress() (have, want int32, done bool) {
	s := w.Status
	if s.ObservedGeneration < w.Generation {
		return 0, max(w.Spec.Replicas, s.DesiredNumberScheduled), false
	}
	if w.Kind == "DaemonSet" {
		have = min(s.UpdatedNumberScheduled, s.NumberAvailable)
		return have, s.DesiredNumberScheduled, have >= s.DesiredNumberScheduled
	}
	have = min(s.UpdatedReplicas, s.AvailableReplicas)
	return have, w.Spec.Replicas, s.Replicas == s.UpdatedReplicas && s.UpdatedReplicas >= w.Spec.Replicas && have >= min(w.Spec.Replicas, 1)
}

// isLeftOver reports whether a pod is on its way out, or belongs to a deleted workload of the same name.
// Such a pod says nothing of this workload, though it has its labels.
func (w workload) isLeftOver(pod corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.CreationTimestamp.Before(&w.CreationTimestamp)
}

// checkPods looks only at the pods of the newest template. Older pods may be failing from a change that this one fixes.
func (c Workloads) checkPods(ctx context.Context, w workload) error {
	selector := metav1.FormatLabelSelector(w.Spec.Selector)
	if w.Status.ObservedGeneration < w.Generation {
		return nil
	}
	label, value, err := c.newestTemplate(ctx, w, selector)
	if err != nil {
		return err
	}
	pods, err := c.typed.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector + "," + label + "=" + value})
	if err != nil {
		return err
	}
	pods.Items = slices.DeleteFunc(pods.Items, w.isLeftOver)
	for _, pod := range pods.Items {
		// One replica may lack a node where the others run well.
		if cause := unscheduled(pod); cause != "" && !slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Spec.NodeName != "" }) {
			return &Failure{fmt.Errorf("pod %s/%s has no node: %s", pod.Namespace, pod.Name, cause)}
		}
		if cause := c.podFault(ctx, pod); cause != "" {
			return &Failure{errors.New(cause)}
		}
	}
	return nil
}

// podFault says why a pod cannot run; "" if it may yet.
func (c Workloads) podFault(ctx context.Context, pod corev1.Pod) string {
	for _, s := range pod.Status.ContainerStatuses {
		if cause := c.containerFault(ctx, pod, s); cause != "" {
			return fmt.Sprintf("pod %s/%s on %s %s", pod.Namespace, pod.Name, pod.Spec.NodeName, cause)
		}
	}
	return ""
}

func unscheduled(pod corev1.Pod) (cause string) {
	for _, c := range pod.Status.Conditions {
		if c.Reason == corev1.PodReasonUnschedulable && time.Since(pod.CreationTimestamp.Time) > podReadyTimeout {
			cause = c.Message
		}
	}
	return cause
}

// newestTemplate returns the label that marks the pods of a workload's present template.
func (c Workloads) newestTemplate(ctx context.Context, w workload, selector string) (label, value string, err error) {
	if w.Kind == "DaemonSet" {
		return "pod-template-generation", w.Annotations[appsv1.DeprecatedTemplateGeneration], nil
	}
	const revision = "deployment.kubernetes.io/revision"
	sets, err := c.typed.AppsV1().ReplicaSets(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return "", "", err
	}
	for _, set := range sets.Items {
		if set.Annotations[revision] == w.Annotations[revision] {
			value = set.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
		}
	}
	return appsv1.DefaultDeploymentUniqueLabelKey, value, nil
}

func (c Workloads) containerFault(ctx context.Context, pod corev1.Pod, s corev1.ContainerStatus) string {
	hopeless := []string{"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"}
	if w := s.State.Waiting; w != nil && w.Reason == "ImagePullBackOff" && !isOwnImage(s.Image) {
		return cannotPull(s)
	}
	if w := s.State.Waiting; w != nil && slices.Contains(hopeless, w.Reason) {
		// A new node imports the optional add-ons' images only after their pods have come to it.
		if w.Reason == "ErrImageNeverPull" && isPartImage(s.Image) && time.Since(pod.CreationTimestamp.Time) < importTimeout {
			return ""
		}
		return "cannot start: " + w.Message
	}
	if r := s.State.Running; r != nil && !s.Ready && time.Since(r.StartedAt.Time) > podReadyTimeout {
		return fmt.Sprintf("is not ready after %s", podReadyTimeout)
	}
	if s.Ready || s.RestartCount < maxRestarts || s.State.Running != nil {
		return ""
	}
	log, err := c.typed.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: s.Name, TailLines: new(int64(quotedLines))}).DoRaw(ctx)
	if err != nil || len(log) == 0 {
		return "keeps exiting"
	}
	return "keeps exiting; it last logged: " + host.LastLines(string(log), quotedLines)
}

// isPartImage reports whether an image is a version of one that an add-on's part builds.
func isPartImage(image string) bool {
	return slices.ContainsFunc(templates.Addons, func(a addon.Addon) bool {
		return a.Part != nil && slices.ContainsFunc(a.Images, func(name string) bool { return payload.FindImage([]string{image}, name) != "" })
	})
}
