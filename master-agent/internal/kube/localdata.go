package kube

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/shared/catalog"
	"coven/shared/storage"
	"coven/templates"
	"coven/templates/addon"
)

// Disruption is what is about to happen to a cluster's nodes.
type Disruption struct {
	// Removed and Drained hold node names. A drain for a rollout spares pods that have no controller.
	Removed, Drained map[string]bool
	// Tainted holds the NoExecute taints that are new on each node.
	Tainted map[string][]catalog.Taint
	// CephRemoved is set if the machine that holds the Ceph volumes goes.
	CephRemoved bool
}

// Losses names the pods and the data that would not come back.
func (c *Client) Losses(ctx context.Context, d Disruption) ([]string, error) {
	nodes := slices.Concat(slices.Collect(maps.Keys(d.Removed)), slices.Collect(maps.Keys(d.Drained)), slices.Collect(maps.Keys(d.Tainted)))
	var pods []corev1.Pod
	for _, node := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		list, err := c.typed.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
		if err != nil {
			return nil, fmt.Errorf("cannot list the pods of %s: %w", node, err)
		}
		pods = append(pods, list.Items...)
	}
	if len(d.Removed) == 0 && !d.CephRemoved {
		return d.losses(pods, nil), nil
	}
	volumes, err := c.typed.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PersistentVolumes: %w", err)
	}
	return d.losses(pods, volumes.Items), nil
}

// VolumesOn returns the PersistentVolumes whose data would go with a node. They are those that Losses names.
func VolumesOn(ctx context.Context, client kubernetes.Interface, node string) ([]corev1.PersistentVolume, error) {
	pods, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, fmt.Errorf("cannot list the pods of %s: %w", node, err)
	}
	volumes, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PersistentVolumes: %w", err)
	}
	removal := Disruption{Removed: map[string]bool{node: true}}
	return slices.DeleteFunc(volumes.Items, func(v corev1.PersistentVolume) bool { return removal.holderOf(v, pods.Items) != node }), nil
}

// PolicyNames lists all NetworkPolicies, as NAMESPACE/NAME.
func (c *Client) PolicyNames(ctx context.Context) (names []string, err error) {
	list, err := c.typed.NetworkingV1().NetworkPolicies(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the NetworkPolicies: %w", err)
	}
	for _, p := range list.Items {
		names = append(names, p.Namespace+"/"+p.Name)
	}
	return names, nil
}

func (d Disruption) losses(pods []corev1.Pod, volumes []corev1.PersistentVolume) (losses []string) {
	for _, pod := range pods {
		losses = append(losses, d.lossesOf(pod)...)
	}
	for _, v := range volumes {
		name := "PersistentVolume " + v.Name
		if claim := v.Spec.ClaimRef; claim != nil {
			name += fmt.Sprintf(" (claim %s/%s)", claim.Namespace, claim.Name)
		}
		if node := d.holderOf(v, pods); d.Removed[node] {
			losses = append(losses, fmt.Sprintf("lose the data of %s, which is on %s", name, node))
		} else if d.CephRemoved && v.Spec.CSI != nil && v.Spec.CSI.Driver == storage.Driver {
			losses = append(losses, fmt.Sprintf("lose the data of %s, which is in Ceph", name))
		}
	}
	return losses
}

func (d Disruption) lossesOf(pod corev1.Pod) (losses []string) {
	if isSystemPod(pod) || hasEnded(pod) || pod.DeletionTimestamp != nil {
		return nil
	}
	node, name := pod.Spec.NodeName, pod.Namespace+"/"+pod.Name
	deleted := d.Removed[node] || slices.ContainsFunc(d.Tainted[node], func(t catalog.Taint) bool { return !toleratesForever(pod, t) })
	controller := metav1.GetControllerOf(&pod)
	drained := d.Drained[node] && controller != nil && controller.Kind != "DaemonSet"
	if deleted && controller == nil {
		losses = append(losses, fmt.Sprintf("delete pod %s on %s, which has no controller to make it anew", name, node))
	}
	for _, v := range pod.Spec.Volumes {
		if v.EmptyDir != nil && (deleted || drained) {
			losses = append(losses, fmt.Sprintf("delete the data in emptyDir %s of pod %s on %s", v.Name, name, node))
		}
		if v.HostPath != nil && d.Removed[node] && writesTo(pod, v) {
			losses = append(losses, fmt.Sprintf("lose the data that pod %s keeps in %s on %s", name, v.HostPath.Path, node))
		}
	}
	return losses
}

// isSystemPod is true of the static pods and the add-ons, which hold nothing of a user's.
func isSystemPod(pod corev1.Pod) bool {
	owns := func(a addon.Addon) bool {
		return a.PodLabel != "" && a.PodLabel == pod.Labels["k8s-app"] && pod.Namespace == cmp.Or(a.Namespace, metav1.NamespaceSystem)
	}
	static := pod.Namespace == metav1.NamespaceSystem && metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
	return static || slices.ContainsFunc(templates.Addons, owns)
}

// toleratesForever reports whether a pod tolerates a taint with no time limit.
func toleratesForever(pod corev1.Pod, t catalog.Taint) bool {
	taint := corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
	return slices.ContainsFunc(pod.Spec.Tolerations, func(toleration corev1.Toleration) bool {
		return toleration.TolerationSeconds == nil && toleration.ToleratesTaint(logr.Discard(), &taint, false)
	})
}

// writesTo reports whether a pod may keep files in a hostPath volume.
func writesTo(pod corev1.Pod, v corev1.Volume) bool {
	if kind := v.HostPath.Type; kind != nil && (*kind == corev1.HostPathSocket || *kind == corev1.HostPathCharDev) {
		return false
	}
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name && !m.ReadOnly })
	})
}

// holderOf names the node whose disk has a volume, if that node is being removed or
// has the volume's pod. A driver may tie its volumes to a node by any label.
func (d Disruption) holderOf(v corev1.PersistentVolume, pods []corev1.Pod) string {
	if affinity := v.Spec.NodeAffinity; affinity != nil && affinity.Required != nil && len(affinity.Required.NodeSelectorTerms) == 1 {
		term := affinity.Required.NodeSelectorTerms[0]
		for _, r := range slices.Concat(term.MatchFields, term.MatchExpressions) {
			if r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 && d.Removed[r.Values[0]] {
				return r.Values[0]
			}
		}
	}
	if v.Spec.HostPath == nil && v.Spec.Local == nil || v.Spec.ClaimRef == nil {
		return ""
	}
	// The data of such a volume is wherever its pod runs.
	for _, pod := range pods {
		if pod.Namespace == v.Spec.ClaimRef.Namespace && slices.ContainsFunc(pod.Spec.Volumes, func(mounted corev1.Volume) bool {
			return mounted.PersistentVolumeClaim != nil && mounted.PersistentVolumeClaim.ClaimName == v.Spec.ClaimRef.Name
		}) {
			return pod.Spec.NodeName
		}
	}
	return ""
}
