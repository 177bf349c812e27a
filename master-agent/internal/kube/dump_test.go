package kube

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestADumpNamesNodesInTrouble(t *testing.T) {
	n := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, Message: "silent"},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue, Message: "full"},
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse},
	}}}
	if _, got := describeNode(n); fmt.Sprint(got) != "[node a is not ready: silent node a has DiskPressure: full]" {
		t.Errorf("got %q", got)
	}
}

func TestADumpNamesPodsInTrouble(t *testing.T) {
	now := time.Now()
	waiting := func(reason string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
	}
	crashed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "private"}}
	for _, c := range []struct {
		phase     corev1.PodPhase
		age       time.Duration
		container corev1.ContainerStatus
		want      string
	}{
		{corev1.PodRunning, 0, corev1.ContainerStatus{State: waiting("CrashLoopBackOff"), LastTerminationState: crashed}, "crash-looping"},
		{corev1.PodRunning, 0, corev1.ContainerStatus{State: crashed, RestartCount: 2}, "crash-looping"},
		{corev1.PodPending, time.Hour, corev1.ContainerStatus{State: waiting("ErrImagePull")}, "not ready: ErrImagePull"},
		{corev1.PodPending, time.Second, corev1.ContainerStatus{State: waiting("ContainerCreating")}, "[]"},
		{corev1.PodSucceeded, time.Hour, corev1.ContainerStatus{}, "[]"},
	} {
		line, problems := describePod(corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-c.age))},
			Status:     corev1.PodStatus{Phase: c.phase, ContainerStatuses: []corev1.ContainerStatus{c.container}},
		}, now)
		if got := fmt.Sprint(problems); !strings.Contains(got, c.want) || strings.Contains(line+got, "private") {
			t.Errorf("%s gives %s, want %s", line, got, c.want)
		}
	}
}
