package standin

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"coven/shared/catalog"
	"coven/shared/payload"
)

// containerd pulls over plain HTTP from localhost alone, unless it is told
// otherwise. So for the length of a run, a pod on each node relays a port of the
// node's loopback to the registry, and no node's configuration changes.

const (
	pollEvery    = 500 * time.Millisecond
	relayTimeout = 3 * time.Minute
	clearTimeout = 30 * time.Second
	// namespace allows pods with host networking, and always exists.
	namespace = metav1.NamespaceSystem
)

// Each e2e unit has relays of its own, so that several can test at once.
func relayName(registry netip.Addr) string {
	return "coven-stand-ins-" + strings.ReplaceAll(registry.String(), ".", "-")
}

func relayPort(registry netip.Addr) uint16 {
	return catalog.StandInPort + 10000 + uint16(registry.As16()[15])
}

func relays(target netip.AddrPort) *appsv1.DaemonSet {
	name, port := relayName(target.Addr()), relayPort(target.Addr())
	labels := map[string]string{"app": name}
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					HostNetwork: true, AutomountServiceAccountToken: new(false),
					// Tests taint nodes, and fill them with pods of high priority.
					Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, PriorityClassName: "system-node-critical",
					Containers: []corev1.Container{{
						Name: "relay", Image: payload.ToolboxImage, ImagePullPolicy: corev1.PullNever,
						Args: []string{"forward", fmt.Sprintf("127.0.0.1:%d", port), target.String()},
						StartupProbe: &corev1.Probe{PeriodSeconds: 1, FailureThreshold: 120, ProbeHandler: corev1.ProbeHandler{
							HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Port: intstr.FromInt32(int32(port)), Path: "/v2/"},
						}},
					}},
				},
			},
		},
	}
}

func startRelays(ctx context.Context, client kubernetes.Interface, target netip.AddrPort) error {
	sets, want := client.AppsV1().DaemonSets(namespace), relays(target)
	var cause error
	err := wait.PollUntilContextTimeout(ctx, pollEvery, relayTimeout, true, func(ctx context.Context) (bool, error) {
		set, err := sets.Get(ctx, want.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			set, err = sets.Create(ctx, want, metav1.CreateOptions{})
		}
		if err != nil {
			cause = err
			return false, nil //nolint:nilerr // It is reported if it lasts.
		}
		s := set.Status
		cause = fmt.Errorf("%d of %d nodes reach %s; check that all are Ready, and that this port is open", s.NumberReady, s.DesiredNumberScheduled, target)
		return s.NumberReady > 0 && s.NumberReady == s.DesiredNumberScheduled, nil
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("cannot bring the stand-in images to the nodes: %w", cause)
	}
	return err
}

// Clear takes the relays and the trial pulls of the unit at an address out of the cluster.
func Clear(ctx context.Context, client kubernetes.Interface, registry netip.Addr) error {
	ctx, cancel := context.WithTimeout(ctx, clearTimeout)
	defer cancel()
	err := client.AppsV1().DaemonSets(namespace).Delete(ctx, relayName(registry), metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot delete DaemonSet %s/%s: %w", namespace, relayName(registry), err)
	}
	// The suite waits for every pod of the namespace to be ready.
	err = client.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{LabelSelector: trialLabel + "=" + registry.String()})
	if err != nil {
		return fmt.Errorf("cannot delete the pod of a trial pull: %w", err)
	}
	return nil
}
