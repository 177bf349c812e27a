//go:build cluster

package enforcer

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"coven/shared/netpol"
)

// world is a cluster as the API holds it. Its method allows is written from the API's
// documentation, and shares no code with the product.
type world struct {
	namespaces map[string]labels.Set
	pods       []*corev1.Pod
	policies   []*networkingv1.NetworkPolicy
}

type packet struct {
	from, to netip.Addr
	protocol corev1.Protocol
	port     uint16
}

func (w world) podAt(address netip.Addr) *corev1.Pod {
	for _, pod := range w.pods {
		if slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: address.String()}) {
			return pod
		}
	}
	return nil
}

func (w world) allows(p packet) bool {
	from, to := w.podAt(p.from), w.podAt(p.to)
	var mayLeave, mayEnter, isolatesSource, isolatesDestination bool
	for _, np := range w.policies {
		applies := func(pod *corev1.Pod, kind networkingv1.PolicyType) bool {
			return pod != nil && pod.Namespace == np.Namespace && matches(&np.Spec.PodSelector, pod.Labels) && slices.Contains(np.Spec.PolicyTypes, kind)
		}
		if applies(from, networkingv1.PolicyTypeEgress) {
			isolatesSource = true
			for _, r := range np.Spec.Egress {
				mayLeave = mayLeave || w.isPeer(np.Namespace, r.To, p.to) && isPort(r.Ports, to, p)
			}
		}
		if applies(to, networkingv1.PolicyTypeIngress) {
			isolatesDestination = true
			for _, r := range np.Spec.Ingress {
				mayEnter = mayEnter || w.isPeer(np.Namespace, r.From, p.from) && isPort(r.Ports, to, p)
			}
		}
	}
	return p.from == p.to || (mayLeave || !isolatesSource) && (mayEnter || !isolatesDestination)
}

func (w world) isPeer(namespace string, peers []networkingv1.NetworkPolicyPeer, address netip.Addr) bool {
	pod := w.podAt(address)
	contains := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(address) }
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		switch {
		case peer.IPBlock != nil:
			return contains(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, contains)
		case pod == nil:
			return false
		case peer.NamespaceSelector == nil:
			return pod.Namespace == namespace && matches(peer.PodSelector, pod.Labels)
		}
		return matches(peer.NamespaceSelector, w.namespaces[pod.Namespace]) && (peer.PodSelector == nil || matches(peer.PodSelector, pod.Labels))
	})
}

func isPort(ports []networkingv1.NetworkPolicyPort, to *corev1.Pod, p packet) bool {
	number := int32(p.port)
	return len(ports) == 0 || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
		switch {
		case *port.Protocol != p.protocol:
			return false
		case port.Port == nil:
			return true
		case port.Port.Type == intstr.String:
			return to != nil && slices.Contains(to.Spec.Containers[0].Ports, corev1.ContainerPort{Name: port.Port.StrVal, Protocol: p.protocol, ContainerPort: number})
		case port.EndPort != nil:
			return port.Port.IntVal <= number && number <= *port.EndPort
		}
		return port.Port.IntVal == number
	})
}

func matches(s *metav1.LabelSelector, have map[string]string) bool {
	for key, value := range s.MatchLabels {
		if have[key] != value {
			return false
		}
	}
	return !slices.ContainsFunc(s.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool {
		value, exists := have[e.Key]
		in := exists && slices.Contains(e.Values, value)
		return !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": exists, "DoesNotExist": !exists}[e.Operator]
	})
}

// cluster is the world as the product reads it.
func (w world) cluster() netpol.Cluster {
	c := netpol.Cluster{Namespaces: w.namespaces}
	var pods []*netpol.Pod
	for _, pod := range w.pods {
		pods = append(pods, netpol.NewPod(pod))
	}
	for _, np := range w.policies {
		c.Policies = append(c.Policies, netpol.NewPolicy(np))
	}
	c.Endpoints = netpol.Endpoints(labNode, pods, nil)
	return c
}

// generator draws from few values, so that selectors, ports and blocks often meet.
type generator struct{ *rand.Rand }

const (
	firstPort, portCount = 80, 14
	podCount             = 8
)

var (
	namespaceNames = []string{"x", "y"}
	labelValues    = []string{"a", "b", "c"}
	labelKeys      = []string{"app", "tier"}
	portNames      = []string{"http", "dns"}
	// Each row is a range, and then ranges inside it.
	blocks = [][]string{
		{"0.0.0.0/0", "10.1.0.0/16", "10.1.1.0/24", "10.1.2.4/30", "192.0.2.0/25"},
		{"10.1.0.0/16", "10.1.1.0/30", "10.1.1.3/32", "10.1.2.0/24"},
		{"10.1.1.4/31"}, {"10.1.2.7/24"}, {"192.0.2.0/24", "192.0.2.128/25"}, {"10.9.0.1/32"},
		{"::/0", "fd00:1::/48", "fd00:1:0:2::4/126", "2001:db8::/32"},
		{"fd00:1:0:1::/64", "fd00:1:0:1::2/127"}, {"2001:db8::/32"},
	}
)

func pick[T any](g generator, from []T) T { return from[g.IntN(len(from))] }

// some makes a short list, and now and then one that is long enough to be merged into one lookup.
func some[T any](g generator, one func() T) (list []T) {
	for range pick(g, []int{0, 1, 1, 1, 2, 3, 40}) {
		list = append(list, one())
	}
	return list
}

func (g generator) labels() labels.Set {
	set := labels.Set{}
	for range g.IntN(4) {
		set[pick(g, labelKeys)] = pick(g, labelValues)
	}
	return set
}

func (g generator) selector() *metav1.LabelSelector {
	s := &metav1.LabelSelector{}
	switch e := (metav1.LabelSelectorRequirement{Key: pick(g, labelKeys)}); g.IntN(5) {
	case 0, 1:
		s.MatchLabels = g.labels()
	case 2, 3:
		e.Operator, e.Values = pick(g, []metav1.LabelSelectorOperator{"In", "NotIn"}), []string{pick(g, labelValues), pick(g, labelValues)}
		s.MatchExpressions = append(s.MatchExpressions, e)
	default:
		e.Operator = pick(g, []metav1.LabelSelectorOperator{"Exists", "DoesNotExist"})
		s.MatchExpressions = append(s.MatchExpressions, e)
	}
	return s
}

func (g generator) peer() (p networkingv1.NetworkPolicyPeer) {
	switch g.IntN(5) {
	case 0, 1:
		row := pick(g, blocks)
		p.IPBlock = &networkingv1.IPBlock{CIDR: row[0], Except: slices.DeleteFunc(slices.Clone(row[1:]), func(string) bool { return g.IntN(2) == 0 })}
	case 2:
		p.PodSelector = g.selector()
	case 3:
		p.NamespaceSelector = g.selector()
	default:
		p.PodSelector, p.NamespaceSelector = g.selector(), g.selector()
	}
	return p
}

func (g generator) number() int32 { return firstPort + g.Int32N(portCount) }

func (g generator) protocol() corev1.Protocol {
	return pick(g, []corev1.Protocol{"TCP", "TCP", "TCP", "UDP", "SCTP"})
}

func (g generator) port() networkingv1.NetworkPolicyPort {
	p := networkingv1.NetworkPolicyPort{Protocol: new(g.protocol()), Port: new(intstr.FromInt32(g.number()))}
	switch n := g.IntN(20); {
	case n == 0:
		p.Port = nil
	case n < 5:
		p.Port = new(intstr.FromString(pick(g, portNames)))
	case n < 8:
		p.EndPort = new(p.Port.IntVal + g.Int32N(4))
	}
	return p
}

func (g generator) policy() *networkingv1.NetworkPolicy {
	np := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: pick(g, namespaceNames), Name: fmt.Sprint("policy-", g.Int32())}}
	np.Spec.PodSelector = *g.selector()
	np.Spec.PolicyTypes = pick(g, [][]networkingv1.PolicyType{{"Ingress"}, {"Egress"}, {"Ingress", "Egress"}})
	for range g.IntN(3) {
		np.Spec.Ingress = append(np.Spec.Ingress, networkingv1.NetworkPolicyIngressRule{From: some(g, g.peer), Ports: some(g, g.port)})
		np.Spec.Egress = append(np.Spec.Egress, networkingv1.NetworkPolicyEgressRule{To: some(g, g.peer), Ports: some(g, g.port)})
	}
	return np
}

// pod puts the even ones on the lab's node.
func (g generator) pod(i int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pick(g, namespaceNames), Name: fmt.Sprint("pod-", i), UID: types.UID(fmt.Sprint(g.Int32())), Labels: g.labels()}}
	pod.Spec.NodeName, pod.Spec.Containers = []string{labNode.Name, "other"}[i%2], make([]corev1.Container, 1)
	for _, name := range portNames {
		pod.Spec.Containers[0].Ports = append(pod.Spec.Containers[0].Ports, corev1.ContainerPort{Name: name, Protocol: g.protocol(), ContainerPort: g.number()})
	}
	pod.Status.PodIPs = []corev1.PodIP{{IP: fmt.Sprintf("10.1.%d.%d", 1+i%2, 2+i/2)}, {IP: fmt.Sprintf("fd00:1:0:%d::%d", 1+i%2, 2+i/2)}}
	return pod
}

func (g generator) world() world {
	w := world{namespaces: map[string]labels.Set{}}
	for _, name := range namespaceNames {
		w.namespaces[name] = g.labels()
	}
	for i := range podCount {
		w.pods = append(w.pods, g.pod(i))
	}
	for range 1 + g.IntN(6) {
		w.policies = append(w.policies, g.policy())
	}
	return w
}

// change gives an address to a new pod, relabels a namespace, or replaces a policy.
func (g generator) change(w world) {
	switch i := g.IntN(podCount); g.IntN(3) {
	case 0:
		w.pods[i] = g.pod(i)
	case 1:
		w.namespaces[pick(g, namespaceNames)] = g.labels()
	default:
		w.policies[i%len(w.policies)] = g.policy()
	}
}

// packet has a pod of the lab's node at one end at least.
func (g generator) packet(w world) packet {
	family := g.IntN(2)
	address := func(i int) netip.Addr { return netip.MustParseAddr(w.pods[i].Status.PodIPs[family].IP) }
	local, other := address(2*g.IntN(podCount/2)), address(g.IntN(podCount))
	if g.IntN(4) == 0 {
		other = netip.MustParseAddr(pick(g, [][]string{{"192.0.2.9", "192.0.2.200", "10.1.2.99"}, {"2001:db8::9", "fd00:1:0:2::99"}}[family]))
	}
	p := packet{local, other, g.protocol(), uint16(g.number())}
	switch n := g.IntN(10); {
	case n == 0:
		p.to = labAddresses[family]
	case n < 6:
		p.from, p.to = other, local
	}
	if to := w.podAt(p.to); to != nil && g.IntN(3) == 0 {
		named := pick(g, to.Spec.Containers[0].Ports)
		p.protocol, p.port = named.Protocol, uint16(named.ContainerPort)
	}
	return p
}
