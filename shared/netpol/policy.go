// Package netpol decides what NetworkPolicies allow. It compiles them to
// nftables, and explains their verdict on a connection. It does no I/O; the
// package enforcer below it watches the API and loads the rules.
package netpol

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
)

// Direction tells the connections that a pod accepts from those that it opens.
type Direction string

// The directions.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)

// Directions lists them in the order in which a connection meets them.
var Directions = []Direction{Egress, Ingress}

// Policy is a parsed NetworkPolicy.
type Policy struct {
	Namespace, Name string
	UID             types.UID
	Generation      int64
	// Fault says which parts of the policy cannot be programmed. Those parts allow nothing.
	Fault string

	subjects selector
	// rules has a key for each direction in which the policy isolates its pods.
	rules map[Direction][]rule
}

func (p *Policy) String() string { return p.Namespace + "/" + p.Name }

// Refused returns a policy that isolates the same pods, and allows nothing.
func (p *Policy) Refused(fault string) *Policy {
	closed := *p
	closed.Fault, closed.rules = fault, map[Direction][]rule{}
	for d := range p.rules {
		closed.rules[d] = nil
	}
	return &closed
}

// rule allows each of its peers on each of its ports.
type rule struct {
	peers
	ports []port
}

// peers are the other ends of the connections that a rule allows.
type peers struct {
	anyone    bool
	selectors []selector
	blocks    []block
}

// selector picks pods in one namespace, or in those that match namespaces.
type selector struct {
	namespace        string
	namespaces, pods labels.Selector
	// key is the same for selectors that say the same.
	key string
}

// block is an ipBlock.
type block struct {
	cidr   netip.Prefix
	except []netip.Prefix
}

// port is a range of ports, or a port with a name. With neither it is the whole
// protocol, and the zero value is every protocol.
type port struct {
	protocol    corev1.Protocol
	first, last uint16
	name        string
}

// Protocols lists those that a policy can name.
var Protocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}

// NewPolicy parses a policy as the API serves it, with its defaults filled in.
func NewPolicy(np *networkingv1.NetworkPolicy) *Policy {
	p := &Policy{Namespace: np.Namespace, Name: np.Name, UID: np.UID, Generation: np.Generation, rules: map[Direction][]rule{}}
	var faults []string
	add := func(d Direction, index int, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
		r, errs := parseRule(np.Namespace, peers, ports)
		p.rules[d] = append(p.rules[d], r)
		for _, err := range errs {
			faults = append(faults, fmt.Sprintf("%s[%d]: %v", d, index, err))
		}
	}
	if slices.Contains(np.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
		p.rules[Ingress] = nil
		for i, r := range np.Spec.Ingress {
			add(Ingress, i, r.From, r.Ports)
		}
	}
	if slices.Contains(np.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		p.rules[Egress] = nil
		for i, r := range np.Spec.Egress {
			add(Egress, i, r.To, r.Ports)
		}
	}
	p.Fault = strings.Join(faults, "; ")
	var err error
	if p.subjects, err = parseSelector(np.Namespace, nil, &np.Spec.PodSelector); err != nil {
		p.subjects, _ = parseSelector(np.Namespace, nil, nil)
		return p.Refused(fmt.Sprintf("podSelector: %v, so it closes its whole namespace", err))
	}
	return p
}

// parseRule leaves out each peer and port that it cannot read, and returns why.
func parseRule(namespace string, from []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) (r rule, errs []error) {
	r.anyone = len(from) == 0
	for _, peer := range from {
		if err := r.add(namespace, peer); err != nil {
			errs = append(errs, err)
		}
	}
	if len(ports) == 0 {
		r.ports = []port{{}}
	}
	for _, given := range ports {
		if p, err := parsePort(given); err != nil {
			errs = append(errs, err)
		} else {
			r.ports = append(r.ports, p)
		}
	}
	return r, errs
}

func (p *peers) add(namespace string, peer networkingv1.NetworkPolicyPeer) error {
	switch {
	case peer.IPBlock != nil:
		b, err := parseBlock(*peer.IPBlock)
		if err == nil {
			p.blocks = append(p.blocks, b)
		}
		return err
	case peer.PodSelector != nil || peer.NamespaceSelector != nil:
		s, err := parseSelector(namespace, peer.NamespaceSelector, peer.PodSelector)
		if err == nil {
			p.selectors = append(p.selectors, s)
		}
		return err
	}
	// This is how a field of a newer API looks.
	return errors.New("a peer has no podSelector, namespaceSelector or ipBlock")
}

func parseSelector(namespace string, namespaces, pods *metav1.LabelSelector) (s selector, err error) {
	s.pods = labels.Everything()
	if pods != nil {
		if s.pods, err = metav1.LabelSelectorAsSelector(pods); err != nil {
			return s, err
		}
	}
	if namespaces == nil {
		s.namespace, s.key = namespace, fmt.Sprintf("%s/{%s}", namespace, s.pods)
		return s, nil
	}
	if s.namespaces, err = metav1.LabelSelectorAsSelector(namespaces); err != nil {
		return s, err
	}
	s.key = fmt.Sprintf("{%s}/{%s}", s.namespaces, s.pods)
	return s, nil
}

func parseBlock(given networkingv1.IPBlock) (block, error) {
	var prefixes []netip.Prefix
	for _, text := range append([]string{given.CIDR}, given.Except...) {
		// Old objects may have leading zeros or IPv4 written as IPv6, which Kubernetes reads this way.
		_, network, err := netutils.ParseCIDRSloppy(text)
		if err != nil {
			return block{}, err
		}
		prefix, err := netip.ParsePrefix(network.String())
		if err != nil {
			return block{}, err
		}
		prefixes = append(prefixes, prefix)
	}
	cidr := prefixes[0]
	return block{cidr, slices.DeleteFunc(prefixes[1:], func(p netip.Prefix) bool { return !p.Overlaps(cidr) })}, nil
}

func parsePort(given networkingv1.NetworkPolicyPort) (port, error) {
	p := port{protocol: corev1.ProtocolTCP}
	if given.Protocol != nil {
		p.protocol = *given.Protocol
	}
	switch {
	case !slices.Contains(Protocols, p.protocol):
		return p, fmt.Errorf("protocol %q is not TCP, UDP or SCTP", p.protocol)
	case given.Port == nil:
	case given.Port.Type == intstr.String:
		if p.name = given.Port.StrVal; p.name == "" {
			return p, errors.New("a port has an empty name")
		}
	default:
		first, last := given.Port.IntVal, given.Port.IntVal
		if given.EndPort != nil {
			last = *given.EndPort
		}
		if first < 1 || last < first || last > 65535 {
			return p, fmt.Errorf("ports %d to %d are not a range within 1 to 65535", first, last)
		}
		p.first, p.last = uint16(first), uint16(last)
	}
	return p, nil
}
