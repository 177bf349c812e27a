package access

import (
	"slices"

	"coven/shared/ledger"
)

// NodeNameKey is where Kubernetes names the node of a pod whose token it has accepted.
const NodeNameKey = "authentication.kubernetes.io/node-name"

// recentNodes bounds RemovedNodes. Kubernetes deletes a pod about a minute after its node, and that ends its tokens.
const recentNodes = 200

// RemovedNodes names the nodes that were removed last, unless another unit has the name now. Their machines may hold their pods' tokens.
func RemovedNodes(l ledger.Ledger) (names []string) {
	for _, r := range l.Revoked {
		if _, reused := l.NodeNamed(r.Node); r.Node != "" && !reused {
			names = append(names, r.Node)
		}
	}
	for _, g := range l.Nodes() {
		if g.Removal == ledger.Evicted {
			names = append(names, g.Node)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names[max(0, len(names)-recentNodes):])))
}

// PodExpression is true, in CEL, for the token of a pod on one of the nodes. extra is an expression for the caller's extra fields.
func PodExpression(extra string, nodes []string) string {
	key := literal(NodeNameKey)
	return key + " in " + extra + " && " + extra + "[" + key + "].exists(n, " + among("n", nodes) + ")"
}
