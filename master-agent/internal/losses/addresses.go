package losses

import (
	"fmt"
	"slices"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/templates/metallb"
)

// ChangesPool reports whether LoadBalancer Services may lose their addresses.
func (c Change) ChangesPool() bool {
	return c.Now.Spec.Addons().Runs(metallb.Addon) &&
		(!c.Next.Spec.Addons().Runs(metallb.Addon) || !slices.Equal(c.Now.Spec.VirtualAddresses().Pool, c.Next.Spec.VirtualAddresses().Pool))
}

// OfPool lists the addresses that Services lose. It takes the outcome of listing those that were given out.
func (c Change) OfPool(given []kube.BalancerAddress, unlisted error) (losses []string) {
	if unlisted != nil {
		return []string{fmt.Sprintf("take addresses from LoadBalancer Services that cannot be named: %v", unlisted)}
	}
	was, now := c.Now.Spec.VirtualAddresses().Pool, c.Next.Spec.VirtualAddresses().Pool
	for _, g := range given {
		// An address of the operator's own pools is lost only with MetalLB.
		if !c.Next.Spec.Addons().Runs(metallb.Addon) || was.Contains(g.Address) && !now.Contains(g.Address) {
			losses = append(losses, fmt.Sprintf("take the address %s from Service %s", g.Address, g.Service))
		}
	}
	return losses
}

func (c Change) apiAddress() []string {
	if was := c.Now.Spec.Cluster().APIVIP; was.IsValid() && was != c.Next.Spec.Cluster().APIVIP {
		return []string{fmt.Sprintf("stop serving the API at %s %s, which kubeconfigs name", catalog.OptAPIVIP, was)}
	}
	return nil
}
