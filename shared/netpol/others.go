package netpol

import (
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// enforcerImage matches the images of the programs that can enforce NetworkPolicies on another's pod network.
// It matches whole names, since these projects have other programs too, such as cilium/tetragon.
var enforcerImage = regexp.MustCompile(`(^|/)(kube-network-policies|kube-router|calico[/-]node|cilium|antrea(-agent)?-(ubuntu|ubi))([:@][^/]*)?$`)

// Enforces reports whether a pod is made to enforce NetworkPolicies on its node. That takes more than an
// image's name, which anyone can choose: it takes powers with which the pod could delete Coven's rules anyway.
func Enforces(pod corev1.PodSpec) bool {
	return pod.HostNetwork && slices.ContainsFunc(pod.Containers, enforces)
}

func isOtherEnforcer(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return Enforces(pod.Spec) && owner != nil && owner.Kind == "DaemonSet" && pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
}

func enforces(c corev1.Container) bool {
	s := c.SecurityContext
	if s == nil || !enforcerImage.MatchString(c.Image) || slices.Contains(slices.Concat(c.Command, c.Args), "--run-firewall=false") {
		return false
	}
	return s.Privileged != nil && *s.Privileged || s.Capabilities != nil && slices.Contains(s.Capabilities.Add, "NET_ADMIN")
}
