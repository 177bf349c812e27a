package standin

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

const (
	// pullTimeout is ample for the smallest of the official images.
	pullTimeout = time.Minute
	// trialLabel holds the address of the unit that made the pod.
	trialLabel = "coven/trial-pull"
)

// TryPull has a node pull an image, through whatever mirror or proxy it has. obstacle says why the pull failed. An
// error means that the trial itself could not run.
func TryPull(ctx context.Context, client kubernetes.Interface, unit netip.Addr, image string) (obstacle string, err error) {
	pods := client.CoreV1().Pods(namespace)
	pod, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "coven-trial-pull-", Labels: map[string]string{trialLabel: unit.String()}},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false), ActiveDeadlineSeconds: new(int64(2 * pullTimeout.Seconds())),
			Containers: []corev1.Container{{Name: "trial", Image: image, ImagePullPolicy: corev1.PullAlways}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("cannot try a pull: %w", err)
	}
	defer func() { err = errors.Join(err, Clear(context.WithoutCancel(ctx), client, unit)) }()
	err = wait.PollUntilContextTimeout(ctx, pollEvery, pullTimeout, true, func(ctx context.Context) (bool, error) {
		now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil || len(now.Status.ContainerStatuses) == 0 {
			return false, nil //nolint:nilerr // The next try may get an answer.
		}
		waiting := now.Status.ContainerStatuses[0].State.Waiting
		if waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}, waiting.Reason) {
			obstacle = waiting.Reason + ": " + waiting.Message
		}
		return waiting == nil || obstacle != "", nil
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Sprintf("no node pulled %s in %s", image, pullTimeout), nil
	}
	return obstacle, err
}
