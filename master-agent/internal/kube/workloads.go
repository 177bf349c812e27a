package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"coven/shared/host"
)

// Workloads looks into the DaemonSets and Deployments of the add-ons.
type Workloads struct {
	typed   kubernetes.Interface
	objects *Objects
}

// WorkloadState is how a workload's pods are doing.
type WorkloadState struct {
	Wanted, Available int32
	// Idle is set if the workload asks for no pod, as when its selector matches no node.
	Idle bool
	// Lacking is set if its controller has made fewer pods than it should.
	Lacking bool
	// Unpulled is set if Fault is that the node cannot pull an image which the payload lacks.
	Unpulled bool
	// Refusal is why the API takes no new pod, Fault why a pod cannot run, and Pending why one has no node.
	Refusal, Fault, Pending string
}

func (c Workloads) workload(ctx context.Context, o Object) (w workload, err error) {
	err = c.objects.read(ctx, o, &w)
	return w, err
}

// annotate merges a patch of annotations into a workload.
func (c Workloads) annotate(ctx context.Context, o Object, patch []byte) error {
	r, err := c.objects.resource(ctx, o)
	if err == nil {
		_, err = r.Patch(ctx, o.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: reloadManager})
	}
	return err
}

// State looks at the pods only if some are not available.
func (c Workloads) State(ctx context.Context, o Object) (s WorkloadState, err error) {
	w, err := c.workload(ctx, o)
	if err != nil {
		return s, err
	}
	s.Wanted, s.Available = w.Spec.Replicas+w.Status.DesiredNumberScheduled, w.Status.AvailableReplicas+w.Status.NumberAvailable
	// A DaemonSet whose first pods are refused may have no status at all.
	if w.Status.ObservedGeneration >= w.Generation && s.Available >= s.Wanted {
		s.Idle = s.Wanted == 0
		return s, nil
	}
	pods, err := c.typed.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector), ResourceVersion: "0"})
	if err != nil {
		return s, err
	}
	if s.Lacking = len(pods.Items) < max(1, int(s.Wanted)); s.Lacking {
		s.Refusal = c.refusal(ctx, w)
	}
	for _, pod := range slices.DeleteFunc(pods.Items, w.isLeftOver) {
		for _, condition := range pod.Status.Conditions {
			if condition.Reason == corev1.PodReasonUnschedulable {
				s.Pending = condition.Message
			}
		}
		if s.Fault = failedPull(pod); s.Fault != "" {
			s.Unpulled = true
			break
		}
		if s.Fault = c.podFault(ctx, pod); s.Fault != "" {
			break
		}
	}
	return s, nil
}

// admissionTimeout is shorter than a webhook's own timeout, so that a webhook that hangs does not hold up the pass.
const admissionTimeout = 3 * time.Second

// refusal tries a pod as a dry run. The controller's Events would still tell of a refusal that has ended.
func (c Workloads) refusal(ctx context.Context, w workload) string {
	pod := &corev1.Pod{ObjectMeta: w.Spec.Template.ObjectMeta, Spec: w.Spec.Template.Spec}
	pod.Name = w.Name + "-probe"
	trying, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	_, err := c.typed.CoreV1().Pods(w.Namespace).Create(trying, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return ""
	}
	if refused, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return refused.Error()
	}
	events, err := c.typed.CoreV1().Events(w.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
	if err != nil {
		return ""
	}
	for _, e := range slices.Backward(events.Items) {
		if strings.HasPrefix(e.InvolvedObject.Name, w.Name) {
			return e.Message
		}
	}
	return ""
}

// Retry has a workload's controller try its pods again. After refusals it would wait for
// up to a quarter of an hour, unless the object that owns the pods changes.
func (c Workloads) Retry(ctx context.Context, o Object) error {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"coven/retried": %q}}}`, time.Now().UTC().Format(time.RFC3339))
	if o.GetKind() != "Deployment" {
		return c.annotate(ctx, o, patch)
	}
	w, err := c.workload(ctx, o)
	if err != nil {
		return err
	}
	client := c.typed.AppsV1().ReplicaSets(w.Namespace)
	sets, err := client.List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector)})
	if err != nil {
		return err
	}
	for _, set := range sets.Items {
		if metav1.IsControlledBy(&set, &w) && set.Status.Replicas < *set.Spec.Replicas {
			if _, err := client.Patch(ctx, set.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: reloadManager}); err != nil {
				return err
			}
		}
	}
	return nil
}

// HasNetworkPolicy reports whether a namespace has a NetworkPolicy.
func (c Workloads) HasNetworkPolicy(ctx context.Context, namespace string) bool {
	policies, err := c.typed.NetworkingV1().NetworkPolicies(namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	return err == nil && len(policies.Items) > 0
}

// Unavailable says why the API cannot reach the server of an APIService, and since when; "" if it can.
func (c Workloads) Unavailable(ctx context.Context, service Object) (cause string, since time.Time, err error) {
	var state struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	err = c.objects.read(ctx, service, &state)
	for _, condition := range state.Status.Conditions {
		if condition.Type == "Available" && condition.Status != metav1.ConditionTrue {
			return condition.Message, condition.LastTransitionTime.Time, err
		}
	}
	return "", since, err
}

// reloadManager owns the annotations that have a controller make pods.
const reloadManager = "coven-reload"

// ConfigDigest is a digest of the ConfigMaps among the objects that a Deployment mounts. It is "" for any other kind.
func ConfigDigest(deployment Object, objects []Object) string {
	if deployment.GetKind() != "Deployment" {
		return ""
	}
	var data []byte
	volumes, _, _ := unstructured.NestedSlice(PodTemplate(deployment), "spec", "volumes")
	for _, volume := range volumes {
		fields, _ := volume.(map[string]any)
		name, _, _ := unstructured.NestedString(fields, "configMap", "name")
		for _, o := range objects {
			if o.GetKind() == "ConfigMap" && o.GetName() == name && o.GetNamespace() == deployment.GetNamespace() {
				// A map is printed in the order of its keys.
				data = fmt.Appendf(data, "%q", o.Object["data"])
			}
		}
	}
	return host.Digest(data)
}

// Reload replaces a Deployment's pods, unless it last did so for the same digest of their configuration.
func (c Workloads) Reload(ctx context.Context, deployment Object, digest string) error {
	patch := fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"annotations": {"coven/loaded-config": %q}}}}}`, digest)
	return c.annotate(ctx, deployment, patch)
}

// replacePods starts a rolling update, unless an annotation of the pod template names the occasion already.
func (c Workloads) replacePods(ctx context.Context, workload Object, annotation, occasion string) error {
	return c.annotate(ctx, workload, fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"annotations": {%q: %q}}}}}`, annotation, occasion))
}

// ReplaceForAuthority replaces a workload's pods, so that they read the cluster's authority again.
func (c Workloads) ReplaceForAuthority(ctx context.Context, workload Object, occasion string) error {
	return c.replacePods(ctx, workload, "coven/authority", occasion)
}
