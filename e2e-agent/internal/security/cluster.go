// Package security reviews a cluster. An Observer reads what really runs into a Cluster, and Judge,
// which does no I/O, holds that against the list of checks.
package security

import (
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"coven/shared/inspect"
)

// Cluster is all that was observed.
type Cluster struct {
	Time  time.Time
	Nodes []Node
	// Grants has every role binding of the cluster.
	Grants []Grant
	// Privileged names the namespaces whose label turns off the enforcement of Pod Security.
	Privileged []string
	// LegacyTokens names the Secrets that hold a service account's token, as NAMESPACE/NAME.
	LegacyTokens []string
	// SecretsErr is why the Secrets could not be listed. One that the API server cannot decrypt has that effect.
	SecretsErr error
}

// Node is what was observed of one node. If it has Problems, the checks ignore the rest.
type Node struct {
	// Name is the unit's, or the Node's if it has no unit.
	Name   string
	Master bool
	inspect.Node
	// Kubelet is the configuration that the kubelet says it runs with, flags included.
	Kubelet kubeletconfig.KubeletConfiguration
	// PrivilegedPod is set for a master.
	PrivilegedPod Admission
}

// Admission is how an API server treated the dry run of a privileged pod in a new namespace.
type Admission struct {
	// Warned and Refused say what Pod Security did.
	Warned, Refused bool
	// Failure is the reason of any other refusal.
	Failure string
}

// Grant is a role binding, with the rules of its role.
type Grant struct {
	// Namespace is empty for a ClusterRoleBinding.
	Namespace, Name string
	Role            string
	Subjects        []rbacv1.Subject
	Rules           []rbacv1.PolicyRule
}
