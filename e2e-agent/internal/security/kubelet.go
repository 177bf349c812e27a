package security

import (
	"cmp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/ptr"
)

// kubeletSwitch wants a field to be on or off. unset is the kubelet's own default.
func kubeletSwitch(field string, value *bool, unset, want bool) finding {
	on := ptr.Deref(value, unset)
	return find(on == want, "the kubelet has %s: %t", field, on)
}

func kubeletAuthorization(n Node) []finding {
	mode := n.Kubelet.Authorization.Mode
	return one(find(mode == kubeletconfig.KubeletAuthorizationModeWebhook, "the kubelet has authorization.mode: %s", mode))
}

func seccompDefault(n Node) []finding {
	return one(kubeletSwitch("seccompDefault", n.Kubelet.SeccompDefault, false, true))
}

func podProcesses(n Node) []finding {
	limit := ptr.Deref(n.Kubelet.PodPidsLimit, -1)
	return one(find(limit > 0, "the kubelet has podPidsLimit: %d", limit))
}

func unsafeSysctls(n Node) []finding {
	allowed := n.Kubelet.AllowedUnsafeSysctls
	return one(find(len(allowed) == 0, "the kubelet has allowedUnsafeSysctls: [%s]", strings.Join(allowed, ", ")))
}

func reservedResources(n Node) []finding {
	total := func(name string) (sum resource.Quantity) {
		for _, reserved := range []map[string]string{n.Kubelet.SystemReserved, n.Kubelet.KubeReserved} {
			// A kubelet with a quantity that cannot be read would not run.
			q, _ := resource.ParseQuantity(cmp.Or(reserved[name], "0"))
			sum.Add(q)
		}
		return sum
	}
	cpu, memory := total("cpu"), total("memory")
	if cores := n.Kubelet.ReservedSystemCPUs; cores != "" {
		return one(find(memory.Sign() > 0, "the kubelet reserves the processors %s and memory: %s", cores, &memory))
	}
	return one(find(cpu.Sign() > 0 && memory.Sign() > 0, "the kubelet reserves cpu: %s and memory: %s", &cpu, &memory))
}

func gracefulShutdown(n Node) []finding {
	total := n.Kubelet.ShutdownGracePeriod.Duration
	for _, group := range n.Kubelet.ShutdownGracePeriodByPodPriority {
		total += time.Duration(group.ShutdownGracePeriodSeconds) * time.Second
	}
	return one(find(total > 0, "the kubelet has a shutdown grace period of %s", total))
}
