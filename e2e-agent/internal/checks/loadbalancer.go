package checks

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"coven/templates/metallb"
)

const balancedService = "balanced"

// loadBalancer has a Service get its addresses, and calls those from every node and from the e2e machine.
func (ps *probes) loadBalancer() step {
	api := ps.in.client.CoreV1().Services(ps.in.namespace)
	var balanced service
	create := func(ctx context.Context) error {
		_, err := api.Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: balancedService},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
				Selector: map[string]string{appLabel: probeApp},
				Ports:    []corev1.ServicePort{{Port: servicePort, TargetPort: intstr.FromInt32(toolboxPort)}},
			},
		}, metav1.CreateOptions{})
		return unlessExists(err)
	}
	awaitAddresses := func(ctx context.Context) error {
		s, err := api.Get(ctx, balancedService, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("cannot read the Service: %w", err)
		}
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			balanced.addresses = append(balanced.addresses, ingress.IP)
		}
		if len(balanced.addresses) == 0 {
			return errors.New("the Service has no address; see the masters' status, and whether " + metallb.OptAddresses + " has a free one")
		}
		return nil
	}
	// A node's own rules serve its pods, so only a machine that is no node shows that the address is announced.
	callFromOutside := func(ctx context.Context) error {
		target := hostPort(balanced.addresses[0], servicePort)
		body, err := ps.in.remote.get(ctx, "http://"+target)
		if err != nil {
			return fmt.Errorf("from the e2e machine: %w", err)
		}
		return ps.isBackend(target, body)
	}
	return inOrder(create, awaitAddresses, ps.onEveryNode(ps.callClusterIPs(&balanced)), callFromOutside)
}
