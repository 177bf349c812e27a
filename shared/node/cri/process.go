package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const podLabel = "io.kubernetes.pod.name"

// Process is the first process of a container.
type Process struct {
	PID    int
	Mounts []Mount
}

// Mount is a path of the machine, and where a container sees it.
type Mount struct{ Host, Container string }

// FindProcess looks in kube-system for a running container of that name, in a pod whose name
// starts with podPrefix. The PID is zero if there is none.
func (s Socket) FindProcess(ctx context.Context, podPrefix, name string) (p Process, err error) {
	err = s.call(ctx, "find the process of "+name, askTimeout, func(ctx context.Context, c client) error {
		list, err := c.runtime.ListContainers(ctx, runningNamed(name))
		for _, container := range list.GetContainers() {
			if strings.HasPrefix(container.GetLabels()[podLabel], podPrefix) {
				p, err = c.process(ctx, container.GetId())
				break
			}
		}
		return err
	})
	return p, err
}

func (c client) process(ctx context.Context, id string) (p Process, err error) {
	found, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return p, err
	}
	// CRI has no field for the PID. containerd and CRI-O both give it here.
	var info struct {
		PID int `json:"pid"`
	}
	if err := json.Unmarshal([]byte(found.GetInfo()["info"]), &info); err != nil {
		return p, fmt.Errorf("cannot read the container's details: %w", err)
	}
	if p.PID = info.PID; p.PID == 0 {
		return p, errors.New("the runtime gives no process ID")
	}
	for _, m := range found.GetStatus().GetMounts() {
		p.Mounts = append(p.Mounts, Mount{Host: m.GetHostPath(), Container: m.GetContainerPath()})
	}
	return p, nil
}
