// Package cri asks any container runtime about pods and images. It
// connects for each call, so an idle agent holds no connection and no buffers.
package cri

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	askTimeout = 10 * time.Second
	// maxAnswer is the kubelet's own limit.
	maxAnswer = 16 << 20

	namespaceLabel = "io.kubernetes.pod.namespace"
	containerLabel = "io.kubernetes.container.name"
	system         = "kube-system"
)

// Socket is the path at which a runtime listens.
type Socket string

// Endpoint is the socket as the kubelet and kubeadm write it.
func (s Socket) Endpoint() string { return "unix://" + string(s) }

type client struct {
	runtime runtimeapi.RuntimeServiceClient
	images  runtimeapi.ImageServiceClient
}

func (s Socket) call(ctx context.Context, what string, timeout time.Duration, do func(context.Context, client) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := grpc.NewClient(s.Endpoint(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)))
	if err == nil {
		err = errors.Join(plain(do(ctx, client{runtimeapi.NewRuntimeServiceClient(conn), runtimeapi.NewImageServiceClient(conn)})), conn.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot %s at %s: %w", what, s, err)
	}
	return nil
}

// plain drops gRPC's framing of an error.
func plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return errors.New(s.Message())
	}
	return err
}

// Name is what the runtime calls itself, such as "containerd" or "cri-o".
func (s Socket) Name(ctx context.Context) (name string, err error) {
	err = s.call(ctx, "reach a CRI runtime", askTimeout, func(ctx context.Context, c client) error {
		version, err := c.runtime.Version(ctx, &runtimeapi.VersionRequest{})
		name = version.GetRuntimeName()
		return err
	})
	return name, err
}

// Lacks returns the names for which the runtime has no image.
func (s Socket) Lacks(ctx context.Context, names []string) (lacking []string, err error) {
	err = s.call(ctx, "look up images", askTimeout, func(ctx context.Context, c client) error {
		for _, name := range names {
			found, err := c.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
			if err != nil {
				return err
			}
			if found.GetImage() == nil {
				lacking = append(lacking, name)
			}
		}
		return nil
	})
	return lacking, err
}

func (s Socket) sandboxes(ctx context.Context, filter *runtimeapi.PodSandboxFilter) (ids []string, err error) {
	err = s.call(ctx, "list pods", askTimeout, func(ctx context.Context, c client) error {
		list, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: filter})
		for _, sandbox := range list.GetItems() {
			ids = append(ids, sandbox.GetId())
		}
		return err
	})
	return ids, err
}

func ready(labels map[string]string) *runtimeapi.PodSandboxFilter {
	return &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}, LabelSelector: labels}
}

// Running lists the IDs of the sandboxes that run.
func (s Socket) Running(ctx context.Context) ([]string, error) { return s.sandboxes(ctx, ready(nil)) }

// Runs reports whether a pod of kube-system that has a label is running.
func (s Socket) Runs(ctx context.Context, label, value string) (bool, error) {
	ids, err := s.sandboxes(ctx, ready(map[string]string{namespaceLabel: system, label: value}))
	return len(ids) > 0, err
}

func runningNamed(name string) *runtimeapi.ListContainersRequest {
	return &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{namespaceLabel: system, containerLabel: name},
	}}
}

// ContainerRuns reports whether a container of that name runs in kube-system.
func (s Socket) ContainerRuns(ctx context.Context, name string) (running bool, err error) {
	err = s.call(ctx, "find "+name, time.Minute, func(ctx context.Context, c client) error {
		list, err := c.runtime.ListContainers(ctx, runningNamed(name))
		running = len(list.GetContainers()) > 0
		return err
	})
	return running, err
}

// StopContainer ends the running containers of that name in kube-system, which
// the kubelet then starts again. It returns when they have gone.
func (s Socket) StopContainer(ctx context.Context, name string) error {
	// CRI kills a container after the grace period, so the period is longer than any caller waits.
	return s.stop(ctx, name, time.Hour)
}

// KillContainer is like StopContainer, but gives the program no time to shut down.
func (s Socket) KillContainer(ctx context.Context, name string) error { return s.stop(ctx, name, 0) }

func (s Socket) stop(ctx context.Context, name string, grace time.Duration) error {
	return s.call(ctx, "stop "+name, grace+time.Minute, func(ctx context.Context, c client) error {
		list, err := c.runtime.ListContainers(ctx, runningNamed(name))
		for _, container := range list.GetContainers() {
			if _, err := c.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.GetId(), Timeout: int64(grace.Seconds())}); err != nil {
				return err
			}
		}
		return err
	})
}

// RemoveContainers kills and removes the containers of that name in kube-system, those
// that have exited too. The kubelet then starts a new one without backing off.
func (s Socket) RemoveContainers(ctx context.Context, name string) error {
	return s.call(ctx, "remove "+name, time.Minute, func(ctx context.Context, c client) error {
		list, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
			LabelSelector: map[string]string{namespaceLabel: system, containerLabel: name},
		}})
		for _, container := range list.GetContainers() {
			if _, err := c.runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: container.GetId()}); err != nil {
				return err
			}
		}
		return err
	})
}

// RemovePods stops and removes every pod. One that fails does not hold up the rest.
func (s Socket) RemovePods(ctx context.Context) error {
	ids, err := s.sandboxes(ctx, nil)
	errs := []error{err}
	for _, id := range ids {
		errs = append(errs, s.call(ctx, fmt.Sprintf("remove pod %.12s", id), askTimeout, func(ctx context.Context, c client) error {
			_, err := c.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
			if err == nil {
				_, err = c.runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
			}
			return err
		}))
	}
	return errors.Join(errs...)
}
