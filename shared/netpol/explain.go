package netpol

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Connection is one that a source tries to open.
type Connection struct {
	From, To Endpoint
	Protocol corev1.Protocol
	Port     uint16
}

// Verdict is what the policies say of a connection at one of its ends.
type Verdict struct {
	// Isolating names the policies that select the pod at this end, and Allowing those of them that allow the connection.
	Isolating, Allowing []string
}

// Allows reports whether this end lets the connection through.
func (v Verdict) Allows() bool { return len(v.Isolating) == 0 || len(v.Allowing) > 0 }

// Judge returns the verdict at the source of a connection for Egress, or at its destination for Ingress.
func (c Cluster) Judge(d Direction, conn Connection) (v Verdict) {
	subject, peer := conn.To, conn.From
	if d == Egress {
		subject, peer = peer, subject
	}
	if subject.Pod == nil || subject.Address == peer.Address {
		return v
	}
	allows := func(r rule) bool {
		return c.includes(r.peers, peer) && slices.ContainsFunc(r.ports, func(p port) bool { return p.matches(conn) })
	}
	for _, p := range c.Policies {
		if rules, isolates := p.rules[d]; isolates && c.selects(p.subjects, subject.Pod) {
			v.Isolating = append(v.Isolating, p.String())
			if slices.ContainsFunc(rules, allows) {
				v.Allowing = append(v.Allowing, p.String())
			}
		}
	}
	slices.Sort(v.Isolating)
	slices.Sort(v.Allowing)
	return v
}

func (c Cluster) includes(p peers, e Endpoint) bool {
	contains := func(prefix netip.Prefix) bool { return prefix.Contains(e.Address) }
	return p.anyone ||
		slices.ContainsFunc(p.selectors, func(s selector) bool { return e.Pod != nil && c.selects(s, e.Pod) }) ||
		slices.ContainsFunc(p.blocks, func(b block) bool { return contains(b.cidr) && !slices.ContainsFunc(b.except, contains) })
}

func (p port) matches(conn Connection) bool {
	switch {
	case p.protocol != conn.Protocol:
		return p.protocol == ""
	case p.name != "":
		return conn.To.Pod != nil && slices.Contains(conn.To.Pod.ports, namedPort{p.name, p.protocol, conn.Port})
	}
	return p.first == 0 || p.first <= conn.Port && conn.Port <= p.last
}
