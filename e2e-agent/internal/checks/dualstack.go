package checks

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

const dualStackService = "both-families"

// dualStack repeats the checks of pods, Services and DNS with IPv6. Its Service has both families.
func (ps *probes) dualStack() step {
	var both service
	create := func(ctx context.Context) (err error) {
		both, err = ps.in.makeService(ctx, dualStackService, corev1.IPFamilyPolicyRequireDualStack)
		return err
	}
	callNodePort := func(ctx context.Context, p pod) error {
		// Pods and Services have IPv6 even on a machine that has no such address of its own.
		if p.node.address6 == "" {
			return nil
		}
		return ps.callFromNextNode(ctx, p, hostPort(p.node.address6, both.nodePort))
	}
	return inOrder(
		ps.onEveryNode(hasIPv6), create, ps.podToPod(ipv6),
		ps.onEveryNode(ps.callClusterIPs(&both)), ps.onEveryNode(callNodePort), ps.onEveryNode(ps.resolve(&both)),
	)
}

func hasIPv6(_ context.Context, p pod) error {
	if p.address6 == "" {
		return fmt.Errorf("pod %s has no IPv6 address; wait for any rollout to end, and see the status of the node's unit", p.name)
	}
	return nil
}
