package node

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"coven/shared/host"
)

// Size is how large a machine is.
type Size struct {
	Cores int `json:"cores"`
	// MemoryMiB is what the kubelet takes for the node's capacity.
	MemoryMiB int `json:"memoryMiB"`
	// LimitMiB is the limit of a machine that is a container, which the kubelet does not see. It is zero if there is none.
	LimitMiB int `json:"limitMiB,omitempty"`
}

func observeSize() Size {
	s := Size{Cores: runtime.NumCPU()}
	// The kubelet reads this file too. Some containers have their own, which sysinfo(2) knows nothing of.
	if fields := strings.Fields(string(host.Content("/proc/meminfo"))); len(fields) > 1 {
		kib, _ := strconv.Atoi(fields[1])
		s.MemoryMiB = kib >> 10
	}
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		if limit, err := strconv.Atoi(strings.TrimSpace(string(host.Content(path)))); err == nil && limit>>20 < s.MemoryMiB {
			s.LimitMiB = limit >> 20
		}
	}
	return s
}

// resources are amounts as the kubelet's configuration has them.
type resources struct {
	CPU    string `json:"cpu"`
	Memory string `json:"memory"`
	PID    string `json:"pid"`
}

// reserved is what pods must leave to the kernel, the kubelet, the runtime and Coven.
// The control plane is made of pods, so a master needs no more than a worker.
func (s Size) reserved() resources {
	usable, beyondLimit := s.MemoryMiB, 0
	if s.LimitMiB > 0 {
		usable, beyondLimit = s.LimitMiB, s.MemoryMiB-s.LimitMiB
	}
	// The total differs a little between kernels. Whole GiB keep that from changing the kubelet's configuration.
	gib := (usable + 1023) / 1024
	memory := 256 + 64*min(gib, 16) + 16*max(gib-16, 0)
	return resources{CPU: fmt.Sprintf("%dm", min(60+20*s.Cores, 1000)), Memory: fmt.Sprintf("%dMi", memory+beyondLimit), PID: "1000"}
}
