package kube

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"coven/shared/ledger"
)

const metricsReaders = "coven:metrics-readers"

// metricsAccess lets the readers scrape the API servers and the kubelets. It names each
// reader, so that one that leaves the option loses the access.
func metricsAccess(l ledger.Ledger) []runtime.Object {
	var users []string
	for _, reader := range l.Spec.MetricsReaders() {
		users = append(users, l.Access.ReaderIdentity(reader))
	}
	get := []string{"get"}
	return []runtime.Object{
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: metricsReaders}, Rules: []rbacv1.PolicyRule{
			{NonResourceURLs: []string{"/metrics", "/metrics/slis"}, Verbs: get},
			{APIGroups: []string{corev1.GroupName}, Resources: []string{"nodes/metrics"}, Verbs: get},
		}},
		binding(metricsReaders, metricsReaders, rbacv1.UserKind, users...),
	}
}
