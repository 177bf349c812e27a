package node

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/netpol"
	"coven/shared/netpol/enforcer"
)

// explainPolicy is the action that says which policies allow or deny a connection.
func explainPolicy(ctx context.Context, l ledger.Ledger, args catalog.Args) (api.Results, error) {
	q, err := catalog.ParseConnection(args)
	switch c := l.Spec.Cluster(); {
	case err != nil:
		return nil, err
	case !c.EnforcesPolicies():
		return nil, fmt.Errorf("the masters' options %s and %s leave Coven no NetworkPolicies to enforce", catalog.OptNetworkPolicy, catalog.OptCNIBackend)
	case slices.ContainsFunc(c.ServiceRanges, func(r netip.Prefix) bool { return r.Contains(q.To.Address) }):
		return nil, fmt.Errorf("%s is a Service's address, and policies see the pod behind it; give one of its pods, and its target port", q.To.Address)
	}
	answers, err := enforcer.Explain(ctx, q)
	if err != nil {
		return nil, err
	}
	// The bridge has the first address after that of the subnet.
	fromNode := ""
	for _, g := range l.Nodes() {
		if g.Address == q.From.Address || slices.ContainsFunc(g.Subnets(), func(s netip.Prefix) bool { return s.Addr().Next() == q.From.Address }) {
			fromNode = g.Node
		}
	}
	return explanationResults(answers, fromNode), nil
}

// explanationResults gives a second family's results a suffix. fromNode is the node whose own address the source is, if any.
func explanationResults(answers []enforcer.Explanation, fromNode string) api.Results {
	results := api.Results{}
	for i, a := range answers {
		ingress, allowed := describeVerdict(a.Ingress, netpol.Ingress), a.Egress.Allows() && a.Ingress.Allows()
		if fromNode != "" && a.ToNode == fromNode {
			ingress, allowed = "allowed: a pod's own node always reaches it", true
		}
		verdict, suffix := "denied", ""
		if allowed {
			verdict = "allowed"
		}
		if i > 0 {
			suffix = "-ipv6"
		}
		results["verdict"+suffix], results["from"+suffix], results["to"+suffix] = verdict, a.From, a.To
		results["egress"+suffix], results["ingress"+suffix] = describeVerdict(a.Egress, netpol.Egress), ingress
	}
	return results
}

func describeVerdict(v netpol.Verdict, d netpol.Direction) string {
	end := "destination"
	if d == netpol.Egress {
		end = "source"
	}
	switch {
	case len(v.Allowing) > 0:
		return "allowed by " + strings.Join(v.Allowing, ", ")
	case len(v.Isolating) > 0:
		return fmt.Sprintf("denied: the %s is isolated by %s, with no rule for this connection", end, strings.Join(v.Isolating, ", "))
	}
	return fmt.Sprintf("allowed: no policy isolates the %s", end)
}
