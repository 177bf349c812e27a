package kube

import (
	"errors"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestOnlyAWorkloadsOwnPodFailsItForAMissingImage(t *testing.T) {
	created := time.Unix(2e9, 0)
	var w workload
	w.Kind, w.CreationTimestamp, w.Annotations = "DaemonSet", metav1.NewTime(created), map[string]string{appsv1.DeprecatedTemplateGeneration: "1"}
	w.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}}
	for age, fails := range map[time.Duration]bool{0: true, time.Minute: false} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Name: "a", CreationTimestamp: metav1.NewTime(created.Add(-age)), Labels: map[string]string{"app": "a", "pod-template-generation": "1"},
		}}
		waiting := &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Image: "r.test/a:1", State: corev1.ContainerState{Waiting: waiting}}}
		err := Workloads{typed: fake.NewClientset(pod)}.checkPods(t.Context(), w)
		if _, failed := errors.AsType[*Failure](err); failed != fails || fails && !strings.Contains(err.Error(), "coven load-image") {
			t.Errorf("a pod that is %s older than its workload gives %v", age, err)
		}
	}
}
