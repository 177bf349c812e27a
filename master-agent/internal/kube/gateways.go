package kube

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GatewaysOf lists the Gateways of a GatewayClass, as NAMESPACE/NAME. A cluster without their definition has none.
func (c *Objects) GatewaysOf(ctx context.Context, class string) (names []string, err error) {
	gateways := schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: "gateways"}
	list, err := c.dynamic.Resource(gateways).List(ctx, metav1.ListOptions{})
	if IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot list the Gateways: %w", err)
	}
	for _, g := range list.Items {
		if name, _, _ := unstructured.NestedString(g.Object, "spec", "gatewayClassName"); name == class {
			names = append(names, g.GetNamespace()+"/"+g.GetName())
		}
	}
	return names, nil
}
