package checks

import (
	"context"
	"errors"
	"fmt"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	networkingclient "k8s.io/client-go/kubernetes/typed/networking/v1"
)

const (
	policyCheckName = "network-policy"
	// guardedApp names the policy and the pod that it selects. No other check uses that pod.
	guardedApp = "guarded"
	// denialTimeout is how long a pod must stay silent to count as denied. Every run waits for it twice.
	denialTimeout = time.Second
)

// policy runs the policyCheck between the first two probes and the guarded pod.
func (ps *probes) policy() step {
	return lazily(func() step {
		return policyCheck{ps.in.client.NetworkingV1().NetworkPolicies(ps.in.namespace), ps.in.remote, ps.guarded}.steps(ps.pods[0], ps.pods[1])
	})
}

// policyCheck shows that a NetworkPolicy denies and allows connections to a server, in each family that the server has.
type policyCheck struct {
	policies networkingclient.NetworkPolicyInterface
	remote   remote
	server   pod
}

// steps takes a client on another node than the server's, if there is one, and a client on the server's node.
// Both must connect without a policy. Each is then admitted alone. The denial is checked first, since it shows
// that the policy has taken effect.
func (c policyCheck) steps(far, near pod) step {
	const control, admitted = "without a policy", "with a policy that admits it"
	return inOrder(
		c.connects(far, control), c.connects(near, control),
		c.admitOnly(near), c.isDenied(far), c.connects(near, admitted),
		c.admitOnly(far), c.isDenied(near), c.connects(far, admitted),
	)
}

func (c policyCheck) admitOnly(client pod) step {
	policy := &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: guardedApp},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: c.server.name}},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{
				From:  []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: client.name}}}},
				Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(toolboxPort))}},
			}},
		},
	}
	return func(ctx context.Context) error {
		_, err := c.policies.Create(ctx, policy, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			_, err = c.policies.Update(ctx, policy, metav1.UpdateOptions{})
		}
		if err != nil {
			return fmt.Errorf("cannot write a NetworkPolicy: %w", err)
		}
		return nil
	}
}

func (c policyCheck) connects(client pod, when string) step {
	return c.probe(client, answerTimeout, func(address string, f probeResult) error {
		if f.Error != "" {
			return fmt.Errorf("%s, a pod on %s does not reach %s on %s: %s", when, client.node.name, address, c.server.node.name, f.Error)
		}
		return nil
	})
}

func (c policyCheck) isDenied(client pod) step {
	return c.probe(client, denialTimeout, func(address string, f probeResult) error {
		// The host's name comes with the first answer, so a probe that fails later still got through.
		if f.Host != "" {
			return fmt.Errorf("a pod on %s reaches %s on %s, although a policy denies it; see the status of that node's unit", client.node.name, address, c.server.node.name)
		}
		return nil
	})
}

// probe calls all the server's addresses at once, and has judge look at each result.
func (c policyCheck) probe(client pod, timeout time.Duration, judge func(address string, f probeResult) error) step {
	var targets []string
	for _, address := range c.server.addresses() {
		targets = append(targets, hostPort(address, toolboxPort))
	}
	return func(ctx context.Context) error {
		findings, err := probe(ctx, c.remote, client, timeout, 0, targets...)
		for i, f := range findings {
			err = errors.Join(err, judge(targets[i], f))
		}
		return err
	}
}
