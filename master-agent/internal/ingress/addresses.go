// Package ingress is the leader's part in serving Ingresses and Gateways: it publishes
// the addresses at which Traefik is reached, and warns of what would not be served.
package ingress

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/master-agent/internal/kube"
	declared "coven/templates/ingress"
	"coven/templates/metallb"
)

// publishAddresses keeps the status of the Service from which Traefik copies its addresses.
// Traefik cannot find the nodes' addresses itself, and a Gateway would have none without a load balancer.
func publishAddresses(ctx context.Context, client kubernetes.Interface, runsMetalLB bool, change kube.Changer) error {
	services := client.CoreV1().Services(declared.Namespace)
	published, err := services.Get(ctx, declared.AddressService, metav1.GetOptions{})
	if kube.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	var balancer []corev1.LoadBalancerIngress
	// A patch may have dropped this Service.
	if front, err := services.Get(ctx, declared.Service, metav1.GetOptions{}); err != nil && !kube.IsNotFound(err) {
		return err
	} else if err == nil && (runsMetalLB || !metallb.Allocated(front.Annotations)) {
		balancer = front.Status.LoadBalancer.Ingress
	}
	pods, err := client.CoreV1().Pods(declared.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=" + declared.Addon.PodLabel, ResourceVersion: "0"})
	if err != nil {
		return err
	}
	want := addresses(balancer, pods.Items)
	// While no pod is ready, the last addresses are the best guess, and names that point to them should stay.
	if len(want) == 0 || reflect.DeepEqual(want, published.Status.LoadBalancer.Ingress) {
		return nil
	}
	published.Status.LoadBalancer.Ingress = want
	return change(fmt.Sprintf("publish %d addresses for Ingresses and Gateways", len(want)), func() error {
		_, err := services.UpdateStatus(ctx, published, metav1.UpdateOptions{})
		return err
	})
}

// maxAddresses is as many as the status of a Gateway may have.
const maxAddresses = 16

// addresses returns the load balancer's addresses or, if it has none, those of the nodes whose pods are ready.
func addresses(balancer []corev1.LoadBalancerIngress, pods []corev1.Pod) (list []corev1.LoadBalancerIngress) {
	for _, a := range balancer {
		list = append(list, corev1.LoadBalancerIngress{IP: a.IP, Hostname: a.Hostname})
	}
	if len(list) == 0 {
		for _, ip := range hostAddresses(pods) {
			list = append(list, corev1.LoadBalancerIngress{IP: ip})
		}
	}
	for i := range list {
		// In any other mode, kube-proxy would take the address's traffic for this Service, which has no pods.
		if list[i].IP != "" {
			list[i].IPMode = new(corev1.LoadBalancerIPModeProxy)
		}
	}
	return list[:min(len(list), maxAddresses)]
}

// hostAddresses lists the addresses of the ready pods' nodes: the first of each node, and then those of the other family.
func hostAddresses(pods []corev1.Pod) []string {
	var byFamily [2][]string
	for _, pod := range pods {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if !ready || pod.DeletionTimestamp != nil {
			continue
		}
		// A host port is open only in the families that the pod has too.
		for i := range min(len(pod.Status.HostIPs), len(pod.Status.PodIPs), len(byFamily)) {
			byFamily[i] = append(byFamily[i], pod.Status.HostIPs[i].IP)
		}
	}
	slices.Sort(byFamily[0])
	slices.Sort(byFamily[1])
	return slices.Compact(slices.Concat(byFamily[0], byFamily[1]))
}
