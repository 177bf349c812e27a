package enforcer

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"coven/shared/catalog"
	"coven/shared/netpol"
)

// Explanation is what the policies say of a connection.
type Explanation struct {
	// From and To describe its ends.
	From string `json:"from"`
	To   string `json:"to"`
	// ToNode is the node of the destination, if that is a pod.
	ToNode  string         `json:"toNode,omitempty"`
	Egress  netpol.Verdict `json:"egress"`
	Ingress netpol.Verdict `json:"ingress"`
}

// explain answers in each family that both ends have.
func (k *known) explain(n netpol.Node, q catalog.Connection) (answers []Explanation, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !k.listed():
		return nil, errors.New("this node has not read the policies yet; see its status")
	case k.outcome.other != "":
		return nil, fmt.Errorf("pod %s enforces the policies on this node, and Coven cannot speak for it", k.outcome.other)
	}
	c := k.cluster(n)
	for i, p := range c.Policies {
		// The kernel has the closed stand-in of a policy that it refused.
		if j := slices.IndexFunc(k.outcome.faulty, func(f *netpol.Policy) bool { return f.UID == p.UID && f.Generation == p.Generation }); j >= 0 {
			c.Policies[i] = k.outcome.faulty[j]
		}
	}
	sources, fromErr := k.find(c, q.From)
	destinations, toErr := k.find(c, q.To)
	if err := errors.Join(fromErr, toErr); err != nil {
		return nil, err
	}
	for _, from := range sources {
		for _, to := range destinations {
			if from.Address.Is4() == to.Address.Is4() {
				conn := netpol.Connection{From: from, To: to, Protocol: corev1.Protocol(q.Protocol), Port: q.Port}
				a := Explanation{From: describe(from), To: describe(to), Egress: c.Judge(netpol.Egress, conn), Ingress: c.Judge(netpol.Ingress, conn)}
				if to.Pod != nil {
					a.ToNode = to.Pod.Node
				}
				answers = append(answers, a)
			}
		}
	}
	if answers == nil {
		return nil, errors.New("the two ends have no address family in common")
	}
	return answers, nil
}

// find returns the endpoints of a pod, or the one of an address.
func (k *known) find(c netpol.Cluster, end catalog.End) (found []netpol.Endpoint, err error) {
	name := types.NamespacedName{Namespace: end.Namespace, Name: end.Pod}
	pod := k.pods.items[name]
	for _, e := range c.Endpoints {
		if e.Pod == pod || e.Address == end.Address {
			found = append(found, e)
		}
	}
	switch {
	case found != nil:
		return found, nil
	case end.Address != netip.Addr{}:
		return []netpol.Endpoint{{Address: end.Address}}, nil
	case pod == nil:
		return nil, fmt.Errorf("there is no pod %s; give NAMESPACE/POD, or an IP address", name)
	case pod.HostNetwork:
		return nil, fmt.Errorf("pod %s is on its node's network, so no selector picks it; give the address that it calls from", name)
	}
	return nil, fmt.Errorf("pod %s has no address; ask again once it runs", name)
}

func describe(e netpol.Endpoint) string {
	if e.Pod == nil {
		return e.Address.String()
	}
	return fmt.Sprintf("%s (%s)", e.Pod, e.Address)
}
