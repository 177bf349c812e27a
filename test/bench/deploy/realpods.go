package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/shared/payload"
)

// realPods are the pods that run. The near ones share the worker with the server, and the far ones
// are on the master. Every layout of policies admits the clients to the server, and denies the strangers.
type realPods struct {
	server                    endpoint
	nearClient, farClient     endpoint
	nearStranger, farStranger endpoint
}

func startRealPods(ctx context.Context, api kubernetes.Interface, near, far string) (p realPods, err error) {
	all := []struct {
		name, role, node string
		endpoint         *endpoint
	}{
		{"server", serverRole, near, &p.server},
		{"near-client", clientRole, near, &p.nearClient},
		{"far-client", clientRole, far, &p.farClient},
		{"near-stranger", otherRole, near, &p.nearStranger},
		{"far-stranger", otherRole, far, &p.farStranger},
	}
	ctx, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	pods := api.CoreV1().Pods(namespace)
	err = inParallel(ctx, len(all), func(ctx context.Context, i int) error {
		want := all[i]
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: want.name, Labels: map[string]string{roleLabel: want.role}}, Spec: corev1.PodSpec{
			NodeName: want.node, Containers: []corev1.Container{{Name: "toolbox", Image: payload.ToolboxImage, ImagePullPolicy: corev1.PullNever}},
		}}
		if err := until(ctx, func() error { return created(pods.Create(ctx, pod, metav1.CreateOptions{})) }); err != nil {
			return err
		}
		return until(ctx, func() error {
			pod, err := pods.Get(ctx, want.name, metav1.GetOptions{})
			if err == nil {
				*want.endpoint, err = openEndpoint(pod)
			}
			return err
		})
	})
	return p, err
}

// openEndpoint finds a pod's process by its cgroup, which is named after the container.
func openEndpoint(pod *corev1.Pod) (endpoint, error) {
	address, err := netip.ParseAddr(pod.Status.PodIP)
	if err != nil || pod.Status.Phase != corev1.PodRunning {
		return endpoint{}, fmt.Errorf("pod %s does not run: %s", pod.Name, &pod.Status)
	}
	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	for _, p := range inMachines() {
		// A process that has ended has no cgroups.
		cgroups, _ := p.Cgroups()
		if id != "" && slices.ContainsFunc(cgroups, func(c procfs.Cgroup) bool { return strings.Contains(c.Path, id) }) {
			network, err := netns.GetFromPid(p.PID)
			return endpoint{pod.Name, address, network}, err
		}
	}
	return endpoint{}, fmt.Errorf("pod %s has no process on this host", pod.Name)
}

func (p realPods) close() error {
	var errs []error
	for _, e := range []endpoint{p.server, p.nearClient, p.farClient, p.nearStranger, p.farStranger} {
		errs = append(errs, e.network.Close())
	}
	return errors.Join(errs...)
}

// awaitOpen waits until no policy is in force on either node.
func (p realPods) awaitOpen(ctx context.Context) error {
	return p.await(ctx, true)
}

// awaitIsolated waits until a layout's policies are in force on both nodes.
func (p realPods) awaitIsolated(ctx context.Context) error {
	return p.await(ctx, false)
}

func (p realPods) await(ctx context.Context, open bool) error {
	for _, want := range []struct {
		route   route
		allowed bool
	}{
		{route{p.nearClient, p.farStranger}, open},
		{route{p.farClient, p.nearStranger}, open},
		{route{p.nearStranger, p.server}, open},
		{route{p.farStranger, p.server}, open},
		{route{p.nearClient, p.server}, true},
		{route{p.farClient, p.server}, true},
	} {
		if _, err := want.route.await(ctx, want.allowed); err != nil {
			return err
		}
	}
	return nil
}
