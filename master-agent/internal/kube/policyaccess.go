package kube

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"coven/shared/access"
	"coven/shared/ledger"
)

const policyReaders = "coven:network-policy"

// policyAccess lets the nodes watch what they need to enforce NetworkPolicies. It names each
// unit and not system:nodes, so that a removed node's certificate loses the access.
func policyAccess(l ledger.Ledger) []runtime.Object {
	var nodes []string
	enforces := l.Spec.Cluster().EnforcesPolicies()
	for _, g := range l.Nodes() {
		if enforces && g.Removal != ledger.Evicted {
			nodes = append(nodes, access.UnitName(g.Unit))
		}
	}
	read := []string{"list", "watch"}
	return []runtime.Object{
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: policyReaders}, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{corev1.GroupName}, Resources: []string{"namespaces", "pods"}, Verbs: read},
			{APIGroups: []string{networkingv1.GroupName}, Resources: []string{"networkpolicies"}, Verbs: read},
		}},
		binding(policyReaders, policyReaders, rbacv1.GroupKind, nodes...),
	}
}
