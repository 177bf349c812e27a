package kube

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"coven/templates/metallb"
)

// BalancerAddress is an address that MetalLB gave to a Service, which is named as NAMESPACE/NAME.
type BalancerAddress struct {
	Service string
	Address netip.Addr
}

// BalancerAddresses lists the addresses that MetalLB has given out.
func (c *Client) BalancerAddresses(ctx context.Context) (given []BalancerAddress, err error) {
	services, err := c.typed.CoreV1().Services("").List(ctx, metav1.ListOptions{FieldSelector: "spec.type=" + string(corev1.ServiceTypeLoadBalancer)})
	if err != nil {
		return nil, fmt.Errorf("cannot list Services: %w", err)
	}
	for _, s := range services.Items {
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			if address, err := netip.ParseAddr(ingress.IP); err == nil && s.Annotations[metallb.PoolAnnotation] != "" {
				given = append(given, BalancerAddress{s.Namespace + "/" + s.Name, address})
			}
		}
	}
	return given, nil
}

// MetalLBRefusal is why MetalLB's controller or a speaker refuses its configuration. It is empty if none does.
func (c *Client) MetalLBRefusal(ctx context.Context) (string, error) {
	states, err := c.Objects.dynamic.Resource(schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: "configurationstates"}).
		Namespace(metallb.Namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return "", fmt.Errorf("cannot read the state of MetalLB's configuration: %w", err)
	}
	for _, state := range states.Items {
		if refusal, _, _ := unstructured.NestedString(state.Object, "status", "errorSummary"); refusal != "" {
			return refusal, nil
		}
	}
	return "", nil
}
