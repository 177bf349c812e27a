package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/netpol"
	"coven/templates/ingress"
)

// unservedAfter gives a provider time to answer, and a manifest time to bring its class or volume.
const unservedAfter = 10 * time.Second

// Unserved is what users have asked for, and nothing in the cluster provides.
// Each list is sorted, and names objects as NAMESPACE/NAME.
type Unserved struct {
	// Claims have no StorageClass to make their volumes.
	Claims []UnservedClaim
	// Classes names the StorageClasses that exist.
	Classes []string
	// Balancers are LoadBalancer Services with no address.
	Balancers []string
}

// UnservedClaim is a claim, and the missing class that it names, if it names one.
type UnservedClaim struct{ Name, Class string }

// Unserved looks for claims and LoadBalancer Services that would stay pending.
func (c *Client) Unserved(ctx context.Context) (Unserved, error) {
	// Version 0 is served from the API server's cache, and costs etcd nothing.
	claims, err := c.typed.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return Unserved{}, fmt.Errorf("cannot list claims: %w", err)
	}
	classes, err := c.typed.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return Unserved{}, fmt.Errorf("cannot list StorageClasses: %w", err)
	}
	services, err := c.typed.CoreV1().Services("").List(ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: "spec.type=" + string(corev1.ServiceTypeLoadBalancer)})
	if err != nil {
		return Unserved{}, fmt.Errorf("cannot list Services: %w", err)
	}
	return findUnserved(claims.Items, classes.Items, services.Items, time.Now()), nil
}

func findUnserved(claims []corev1.PersistentVolumeClaim, classes []storagev1.StorageClass, services []corev1.Service, now time.Time) (u Unserved) {
	overdue := func(o metav1.ObjectMeta) bool {
		return o.DeletionTimestamp == nil && now.Sub(o.CreationTimestamp.Time) >= unservedAfter
	}
	for _, class := range classes {
		u.Classes = append(u.Classes, class.Name)
	}
	for _, claim := range claims {
		// Kubernetes still lets the old annotation win over the field.
		class, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]
		if !annotated && claim.Spec.StorageClassName != nil {
			class = *claim.Spec.StorageClassName
		}
		if overdue(claim.ObjectMeta) && claim.Spec.VolumeName == "" && !slices.Contains(u.Classes, class) {
			u.Claims = append(u.Claims, UnservedClaim{claim.Namespace + "/" + claim.Name, class})
		}
	}
	for _, s := range services {
		// Whoever names a class or gives addresses has a provider in mind.
		arranged := s.Spec.LoadBalancerClass != nil || len(s.Spec.ExternalIPs) > 0
		// The ingress controller serves on the nodes' own ports while it has no load balancer.
		arranged = arranged || s.Namespace == ingress.Namespace && s.Name == ingress.Service
		if overdue(s.ObjectMeta) && !arranged && len(s.Status.LoadBalancer.Ingress) == 0 {
			u.Balancers = append(u.Balancers, s.Namespace+"/"+s.Name)
		}
	}
	slices.Sort(u.Classes)
	slices.SortFunc(u.Claims, func(a, b UnservedClaim) int { return strings.Compare(a.Name, b.Name) })
	slices.Sort(u.Balancers)
	return u
}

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
	for _, d := range daemons.Items {
		if d.Status.NumberReady > 0 && netpol.Enforces(d.Spec.Template.Spec) {
			return "", nil
		}
	}
	return policies.Items[0].Namespace + "/" + policies.Items[0].Name, nil
}
