package kube

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"coven/shared/catalog"
	"coven/shared/payload"
)

func isOwnImage(name string) bool { return strings.HasPrefix(name, payload.Repository+"/") }

// cannotPull words the fault of a container that waits for an image which the payload lacks.
// The kubelet's own message is long, so it comes after the fixes.
func cannotPull(s corev1.ContainerStatus) string {
	return fmt.Sprintf(`cannot pull %s; let the nodes reach its registry, if need be with the masters' option %s or %s, or save it to a file and run "coven load-image FILE" (%.200s)`,
		s.Image, catalog.OptRegistries, catalog.OptHTTPSProxy, s.State.Waiting.Message)
}

// failedPull words a pod's failure to pull an image that the payload lacks; "" if there is none.
// The kubelet goes back and forth between two reasons for it.
func failedPull(pod corev1.Pod) string {
	for _, s := range pod.Status.ContainerStatuses {
		if w := s.State.Waiting; w != nil && (w.Reason == "ErrImagePull" || w.Reason == "ImagePullBackOff") && !isOwnImage(s.Image) {
			return fmt.Sprintf("pod %s/%s on %s %s", pod.Namespace, pod.Name, pod.Spec.NodeName, cannotPull(s))
		}
	}
	return ""
}
