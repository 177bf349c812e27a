package kube

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// enforcer matches the images of the programs that enforce NetworkPolicies on
// another's pod network.
var enforcer = regexp.MustCompile(`kube-network-policies|kube-router|calico[/-]node|cilium|antrea`)

// IdlePolicy names a NetworkPolicy if there is one and no known program runs to
// enforce it.
func (c *Client) IdlePolicy(ctx context.Context) (string, error) {
	policies, err := c.typed.NetworkingV1().NetworkPolicies("").List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", fmt.Errorf("cannot list NetworkPolicies: %w", err)
	}
	if len(policies.Items) == 0 {
		return "", nil
	}
	daemons, err := c.typed.AppsV1().DaemonSets("").List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return "", fmt.Errorf("cannot list DaemonSets: %w", err)
	}
	enforces := func(c corev1.Container) bool { return enforcer.MatchString(c.Image) }
	for _, d := range daemons.Items {
		if d.Status.NumberReady > 0 && slices.ContainsFunc(d.Spec.Template.Spec.Containers, enforces) {
			return "", nil
		}
	}
	return policies.Items[0].Namespace + "/" + policies.Items[0].Name, nil
}
