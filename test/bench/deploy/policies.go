package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
)

const (
	policyCount = 1000
	// metricsPort is one that no traffic uses.
	metricsPort = 9100

	appLabel   = "app"
	roleLabel  = "role"
	serverRole = "server"
	clientRole = "client"
	otherRole  = "stranger"
)

// layout is a way to lay out the policies.
type layout string

const (
	noPolicies layout = "no policy"
	// spreadOut gives each application a policy. Only the last policy selects the measured pods.
	spreadOut layout = "1,000 policies over all pods"
	// stacked has every policy select the server, and admit another application to it.
	stacked layout = "1,000 policies on the server"
)

var layouts = []layout{noPolicies, spreadOut, stacked}

type (
	policy = networkingv1.NetworkPolicy
	peer   = networkingv1.NetworkPolicyPeer
)

func withRole(roles ...string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: roleLabel, Operator: metav1.LabelSelectorOpIn, Values: roles}}}
}

func ofApp(app int) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: appName(app)}}
}

func appPeer(app int) peer {
	return peer{PodSelector: ofApp(app), NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": appNamespace(app)}}}
}

var everyPod = peer{NamespaceSelector: &metav1.LabelSelector{}}

func onPort(port int) []networkingv1.NetworkPolicyPort {
	return []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt(port))}}
}

func ingress(from peer, port int) []networkingv1.NetworkPolicyIngressRule {
	return []networkingv1.NetworkPolicyIngressRule{{From: []peer{from}, Ports: onPort(port)}}
}

func egress(to peer, port int) []networkingv1.NetworkPolicyEgressRule {
	return []networkingv1.NetworkPolicyEgressRule{{To: []peer{to}, Ports: onPort(port)}}
}

// policies lists a layout's policies. Each layout names every idle pod as a peer of the server.
// Only the last policy allows the measured traffic, so an enforcer that tries them in order tries them all.
func (l layout) policies() (all []*policy) {
	if l == noPolicies {
		return nil
	}
	for i := range policyCount {
		p := &policy{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("policy-%04d", i), Namespace: namespace}}
		switch {
		case i == policyCount-1:
			rest := appPeer(i)
			if l == spreadOut {
				rest = everyPod
			}
			p.Spec.PodSelector = *withRole(serverRole, clientRole)
			p.Spec.Ingress = append(ingress(rest, metricsPort), ingress(peer{PodSelector: withRole(clientRole)}, loadPort)...)
			p.Spec.Egress = egress(peer{PodSelector: withRole(serverRole)}, loadPort)
		case l == spreadOut:
			p.Namespace, p.Spec.PodSelector = appNamespace(i), *ofApp(i)
			p.Spec.Ingress, p.Spec.Egress = ingress(appPeer((i+1)%apps), loadPort), egress(appPeer((i+apps-1)%apps), loadPort)
		default:
			// Half have the measured port, so that the port alone does not rule them out.
			port := loadPort
			if i/namespaces%2 == 1 {
				port = 10000 + i
			}
			p.Spec.PodSelector, p.Spec.Ingress = *withRole(serverRole), ingress(appPeer(i), port)
		}
		all = append(all, p)
	}
	return all
}

// policyStore creates and deletes policies, and remembers the layout's.
type policyStore struct {
	api    kubernetes.Interface
	stored []*policy
}

func (s *policyStore) create(ctx context.Context, p *policy) error {
	_, err := s.api.NetworkingV1().NetworkPolicies(p.Namespace).Create(ctx, p, metav1.CreateOptions{})
	return err
}

func (s *policyStore) delete(ctx context.Context, p *policy) error {
	return s.api.NetworkingV1().NetworkPolicies(p.Namespace).Delete(ctx, p.Name, metav1.DeleteOptions{})
}

// add stores a layout's policies.
func (s *policyStore) add(ctx context.Context, l layout) error {
	s.stored = l.policies()
	return s.each(ctx, s.create)
}

// clear deletes the layout's policies.
func (s *policyStore) clear(ctx context.Context) error {
	err := s.each(ctx, s.delete)
	s.stored = nil
	return err
}

// each writes the last policy after all others. A watch keeps that order, so
// a node whose traffic follows the last policy has heard of all of them.
func (s *policyStore) each(ctx context.Context, write func(context.Context, *policy) error) error {
	if len(s.stored) == 0 {
		return nil
	}
	last := len(s.stored) - 1
	if err := inParallel(ctx, last, func(ctx context.Context, i int) error { return write(ctx, s.stored[i]) }); err != nil {
		return err
	}
	return write(ctx, s.stored[last])
}

// inParallel makes n calls of the API, enough of them at once for etcd to share its writes to disk.
func inParallel(ctx context.Context, n int, call func(context.Context, int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(16)
	for i := range n {
		g.Go(func() error { return call(ctx, i) })
	}
	return g.Wait()
}
