package node

import (
	"cmp"
	"context"
	"fmt"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/host"
)

// headroom is the phase that asks for a drain when a node's pods would not fit beside a larger reservation.
// A kubelet that restarts admits its pods again, and ends those that no longer fit, whatever their disruption budgets.
func headroom(credentials *agent.Credentials) phase.Phase {
	client := &apiClient{credentials: credentials}
	return phase.Phase{
		Name: "headroom", Summary: "In a plan: ask for a drain if the node's pods would not fit beside what is to be reserved", Renders: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			if !p.Planning {
				return nil
			}
			more := moreReserved(host.Content(KubeletConfig), p.Read(KubeletConfig))
			if len(more) == 0 {
				return nil
			}
			// Without an answer nothing is known, and no drain would work either.
			if node, err := get[corev1.Node](ctx, client, "/api/v1/nodes/"+p.Self.Node); err == nil {
				if pods, err := get[corev1.PodList](ctx, client, "/api/v1/pods?fieldSelector="+url.QueryEscape("spec.nodeName="+p.Self.Node)); err == nil {
					p.Effects.Drain = cmp.Or(p.Effects.Drain, overbooked(node.Status.Allocatable, more, pods.Items))
				}
			}
			return nil
		},
	}
}

var reservable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// moreReserved returns how much more one configuration of the kubelet reserves than the one before it.
func moreReserved(was, now []byte) corev1.ResourceList {
	more := corev1.ResourceList{}
	for _, name := range reservable {
		amount := reservedIn(now, name)
		if amount.Sub(reservedIn(was, name)); amount.Sign() > 0 {
			more[name] = amount
		}
	}
	return more
}

func reservedIn(config []byte, name corev1.ResourceName) (total resource.Quantity) {
	var c kubeletconfig.KubeletConfiguration
	// What cannot be read reserves nothing.
	_ = yaml.Unmarshal(config, &c)
	for _, text := range []string{c.SystemReserved[string(name)], c.KubeReserved[string(name)]} {
		if amount, err := resource.ParseQuantity(text); err == nil {
			total.Add(amount)
		}
	}
	return total
}

// overbooked says why the pods would not fit once more is reserved. It is empty if they would.
func overbooked(allocatable, more corev1.ResourceList, pods []corev1.Pod) string {
	for _, name := range reservable {
		var requested resource.Quantity
		for _, pod := range pods {
			if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
				requested.Add(resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})[name])
			}
		}
		left := allocatable[name].DeepCopy()
		if left.Sub(more[name]); requested.Cmp(left) > 0 {
			return fmt.Sprintf("its pods request %s of %s, and the new reservation leaves %s", &requested, name, &left)
		}
	}
	return ""
}
