package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
)

// The kubelet records in these files which CPUs and memory it gave to containers. It does
// not start with a checkpoint that was written under other settings.
const (
	cpuCheckpoint    = kubeletDir + "/cpu_manager_state"
	memoryCheckpoint = kubeletDir + "/memory_manager_state"
)

// placement is a setting by which the kubelet gives CPUs and memory to a
// container as it starts. Running pods do not follow a change of it.
type placement struct {
	field, value string
	// outdates is the checkpoint that a change of the value makes useless.
	outdates string
}

func cpuPolicy(c kubeletconfig.KubeletConfiguration) string {
	return cmp.Or(c.CPUManagerPolicy, "none")
}

func memoryPolicy(c kubeletconfig.KubeletConfiguration) string {
	return cmp.Or(c.MemoryManagerPolicy, kubeletconfig.NoneMemoryManagerPolicy)
}

func placements(c kubeletconfig.KubeletConfiguration) []placement {
	var reservedCPU, reservedMemory string
	// Only the static policy turns these amounts into particular CPUs.
	if cpuPolicy(c) != "none" && c.ReservedSystemCPUs == "" {
		reservedCPU = c.KubeReserved["cpu"] + "+" + c.SystemReserved["cpu"]
	}
	if len(c.ReservedMemory) > 0 {
		// It was read from JSON, so it can be written.
		data, _ := json.Marshal(c.ReservedMemory)
		reservedMemory = string(data)
	}
	return []placement{
		{"cpuManagerPolicy", cpuPolicy(c), ""},
		{"cpuManagerPolicyOptions", fmt.Sprint(c.CPUManagerPolicyOptions), cpuCheckpoint},
		{"reservedSystemCPUs", c.ReservedSystemCPUs, cpuCheckpoint},
		{"the reserved CPUs", reservedCPU, cpuCheckpoint},
		{"memoryManagerPolicy", memoryPolicy(c), ""},
		{"reservedMemory", reservedMemory, memoryCheckpoint},
		{"topologyManagerPolicy", cmp.Or(c.TopologyManagerPolicy, kubeletconfig.NoneTopologyManagerPolicy), ""},
		{"topologyManagerScope", cmp.Or(c.TopologyManagerScope, kubeletconfig.ContainerTopologyManagerScope), ""},
		{"topologyManagerPolicyOptions", fmt.Sprint(c.TopologyManagerPolicyOptions), ""},
	}
}

// NeedsDrain reports whether a change of kubelet-extra-config has the nodes drained.
func NeedsDrain(was, now catalog.Mapping) bool {
	of := func(m catalog.Mapping) []placement {
		var c kubeletconfig.KubeletConfiguration
		// The mapping was read from JSON, and the masters refuse fields of the wrong type.
		data, _ := json.Marshal(m)
		_ = json.Unmarshal(data, &c)
		return placements(c)
	}
	return !slices.Equal(of(was), of(now))
}

// comparePlacement compares a configuration of the kubelet with the installed files. It returns
// why the node must be drained, if it must, and the checkpoints to delete.
func comparePlacement(wanted []byte, installed kubeletFiles) (drain string, stale []string, err error) {
	var was, now kubeletconfig.KubeletConfiguration
	if err := yaml.Unmarshal(wanted, &now); err != nil {
		return "", nil, fmt.Errorf("cannot read the kubelet's configuration: %w", err)
	}
	// A checkpoint names its own policy, so this check works even if the old configuration is lost.
	for _, c := range []struct {
		path, policy string
		data         []byte
	}{{cpuCheckpoint, cpuPolicy(now), installed.cpuCheckpoint}, {memoryCheckpoint, memoryPolicy(now), installed.memoryCheckpoint}} {
		var checkpoint struct{ PolicyName string }
		if json.Unmarshal(c.data, &checkpoint) == nil && checkpoint.PolicyName != "" && checkpoint.PolicyName != c.policy {
			stale = append(stale, c.path)
		}
	}
	// A file that is missing or damaged says nothing of the kubelet that runs.
	if readable := yaml.Unmarshal(installed.config, &was) == nil; !readable || was.Kind != now.Kind {
		return "", stale, nil
	}
	var changed []string
	old := placements(was)
	for i, p := range placements(now) {
		if p == old[i] {
			continue
		}
		changed = append(changed, p.field)
		if p.outdates != "" && !slices.Contains(stale, p.outdates) {
			stale = append(stale, p.outdates)
		}
	}
	if changed != nil {
		drain = "running pods do not follow a change of " + strings.Join(changed, ", ")
	}
	return drain, stale, nil
}
