package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
)

// CheckWrite renews a Lease that exists only to show that writes work. All masters share it.
func (c *Client) CheckWrite(ctx context.Context) error {
	lease := coordinationv1.Lease("coven-write-check", metav1.NamespaceSystem).WithSpec(coordinationv1.LeaseSpec().WithRenewTime(metav1.NowMicro()))
	_, err := c.typed.CoordinationV1().Leases(metav1.NamespaceSystem).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: manager, Force: true})
	return err
}
