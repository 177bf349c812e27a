package netpol

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Pod is the little of a pod that policies need. Every node keeps one for each pod of the cluster.
type Pod struct {
	Namespace, Name string
	// UID is the one that the runtime knows, which for a static pod is not its mirror's.
	UID    types.UID
	Node   string
	Labels labels.Set
	// Addresses is empty for a pod that has ended, and for one on the host's network.
	Addresses   []netip.Addr
	HostNetwork bool
	// OtherEnforcer is set if the pod is a program that enforces NetworkPolicies on its node, and is ready.
	OtherEnforcer bool

	ports   []namedPort
	created int64
}

type namedPort struct {
	name     string
	protocol corev1.Protocol
	number   uint16
}

func (p *Pod) String() string { return p.Namespace + "/" + p.Name }

// NewPod takes what policies need from a pod.
func NewPod(pod *corev1.Pod) *Pod {
	p := &Pod{
		Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Labels: pod.Labels,
		UID:         cmp.Or(types.UID(pod.Annotations[corev1.MirrorPodAnnotationKey]), pod.UID),
		HostNetwork: pod.Spec.HostNetwork, OtherEnforcer: isOtherEnforcer(pod), created: pod.CreationTimestamp.Unix(),
	}
	// A pod that has ended still shows its address, which another pod may have by now.
	if ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; !ended && !p.HostNetwork {
		for _, ip := range pod.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil {
				p.Addresses = append(p.Addresses, address.Unmap())
			}
		}
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	for _, c := range slices.Concat(pod.Spec.Containers, sidecars) {
		for _, port := range c.Ports {
			named := namedPort{port.Name, port.Protocol, uint16(port.ContainerPort)}
			if port.Name != "" && !slices.Contains(p.ports, named) {
				p.ports = append(p.ports, named)
			}
		}
	}
	return p
}

// Endpoint is one end of a connection. Pod is nil for an address that no pod has.
type Endpoint struct {
	Address netip.Addr
	Pod     *Pod
	// Link is the node's end of a local pod's veth pair, if the runtime has reported it.
	Link string
}

// Node is the node that rules are compiled for.
type Node struct {
	Name string
	// Subnets has the pods' subnet in each family.
	Subnets []netip.Prefix
	// Bridge is the link that the pods are on.
	Bridge string
}

// Has reports whether an address is in one of the node's subnets.
func (n Node) Has(address netip.Addr) bool {
	return slices.ContainsFunc(n.Subnets, func(s netip.Prefix) bool { return s.Contains(address) })
}

// Endpoints says which pod holds each address, in the order of the addresses.
//
// A pod's status lags behind its network, so for the node's own addresses attached counts instead.
// It has what the runtime reported: the endpoint that got an address, which has no pod once it was given back.
func Endpoints(n Node, pods []*Pod, attached map[netip.Addr]Endpoint) []Endpoint {
	all := make([]Endpoint, 0, len(pods))
	for _, e := range attached {
		if e.Pod != nil {
			all = append(all, e)
		}
	}
	for _, pod := range pods {
		for _, address := range pod.Addresses {
			if _, known := attached[address]; !known && (pod.Node == n.Name || !n.Has(address)) {
				all = append(all, Endpoint{Address: address, Pod: pod})
			}
		}
	}
	// Of two pods that show one address, the newer has it.
	slices.SortFunc(all, func(a, b Endpoint) int {
		if order := a.Address.Compare(b.Address); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(b.Pod.created, a.Pod.created), cmp.Compare(a.Pod.UID, b.Pod.UID))
	})
	return slices.CompactFunc(all, func(a, b Endpoint) bool { return a.Address == b.Address })
}

// Cluster is all that decides whether a connection is allowed.
type Cluster struct {
	Endpoints []Endpoint
	// Namespaces has each namespace's labels.
	Namespaces map[string]labels.Set
	Policies   []*Policy
}

// selects reports whether a selector picks a pod.
func (c Cluster) selects(s selector, pod *Pod) bool {
	if s.namespaces == nil {
		return pod.Namespace == s.namespace && s.pods.Matches(pod.Labels)
	}
	namespace, known := c.Namespaces[pod.Namespace]
	return known && s.namespaces.Matches(namespace) && s.pods.Matches(pod.Labels)
}
