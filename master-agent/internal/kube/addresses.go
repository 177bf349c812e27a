package kube

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/catalog"
)

// ServiceAddresses is the ranges that the API gives Services their addresses from, and the addresses that it has given.
type ServiceAddresses struct {
	Ranges catalog.Ranges
	Used   []netip.Addr
}

// ServiceAddresses reads the ServiceCIDRs and the IPAddresses.
func (c *Client) ServiceAddresses(ctx context.Context) (found ServiceAddresses, err error) {
	// Version 0 is served from the API server's cache, and costs etcd nothing.
	cached := metav1.ListOptions{ResourceVersion: "0"}
	cidrs, err := c.typed.NetworkingV1().ServiceCIDRs().List(ctx, cached)
	if err != nil {
		return found, fmt.Errorf("cannot list ServiceCIDRs: %w", err)
	}
	addresses, err := c.typed.NetworkingV1().IPAddresses().List(ctx, cached)
	if err != nil {
		return found, fmt.Errorf("cannot list IPAddresses: %w", err)
	}
	for _, cidr := range cidrs.Items {
		for _, text := range cidr.Spec.CIDRs {
			if r, err := netip.ParsePrefix(text); err == nil && cidr.DeletionTimestamp == nil {
				found.Ranges = append(found.Ranges, r)
			}
		}
	}
	for _, a := range addresses.Items {
		if addr, err := netip.ParseAddr(a.Name); err == nil {
			found.Used = append(found.Used, addr)
		}
	}
	return found, nil
}

// dualStackAnnotation on a pod template names the occasion on which its pods were replaced to get IPv6 addresses.
const dualStackAnnotation = "coven/dual-stack"

// SingleStackPods counts a Deployment's running pods that have only one address. It also returns the last occasion
// of ReplaceForDualStack.
func (c Workloads) SingleStackPods(ctx context.Context, deployment Object) (n int, occasion string, err error) {
	w, err := c.workload(ctx, deployment)
	if err != nil {
		return 0, "", err
	}
	pods, err := c.typed.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector), ResourceVersion: "0"})
	if err != nil {
		return 0, "", err
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning && len(pod.Status.PodIPs) == 1 {
			n++
		}
	}
	return n, w.Spec.Template.Annotations[dualStackAnnotation], nil
}

// ReplaceForDualStack replaces a Deployment's pods, unless it last did so on the same occasion.
func (c Workloads) ReplaceForDualStack(ctx context.Context, deployment Object, occasion string) error {
	return c.replacePods(ctx, deployment, dualStackAnnotation, occasion)
}
