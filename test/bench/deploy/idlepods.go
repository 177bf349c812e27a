package main

import (
	"context"
	_ "embed"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"
)

// The idle pods exist only in the API. They form one application for each policy.
const (
	idlePods   = 5000
	apps       = policyCount
	namespaces = 50
)

//go:embed idlepod.yaml
var idlePodText []byte

func appName(app int) string      { return fmt.Sprintf("app-%04d", app) }
func appNamespace(app int) string { return fmt.Sprintf("team-%02d", app%namespaces) }
func idleName(i int) string       { return fmt.Sprintf("%s-7d9c6b5f48-%05d", appName(i%apps), i) }

// idleAddress is in the default pod range, far above the subnets of the two nodes.
// No two are adjacent, so a set cannot hold several of them as one interval.
func idleAddress(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 1, byte(200 + i/100), byte(2 + 2*(i%100))})
}

func idlePod(template *corev1.Pod, i int) *corev1.Pod {
	p, address := template.DeepCopy(), idleAddress(i).String()
	p.Name, p.Namespace, p.Labels[appLabel] = idleName(i), appNamespace(i%apps), appName(i%apps)
	p.Status.PodIP, p.Status.PodIPs = address, []corev1.PodIP{{IP: address}}
	return p
}

// createIdlePods returns the size of one pod, as the API server sends it to a node.
func createIdlePods(ctx context.Context, api kubernetes.Interface) (size int, err error) {
	var template corev1.Pod
	if err := yaml.UnmarshalStrict(idlePodText, &template); err != nil {
		return 0, err
	}
	core := api.CoreV1()
	err = inParallel(ctx, namespaces, func(ctx context.Context, i int) error {
		name := appNamespace(i)
		if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
			return err
		}
		// A namespace refuses pods until it has this account.
		return created(core.ServiceAccounts(name).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{}))
	})
	if err != nil {
		return 0, err
	}
	err = inParallel(ctx, idlePods, func(ctx context.Context, i int) error {
		want := idlePod(&template, i)
		pod, err := core.Pods(want.Namespace).Create(ctx, want, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		pod.Status = want.Status
		if pod, err = core.Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err == nil && i == 0 {
			size = pod.Size()
		}
		return err
	})
	return size, err
}
