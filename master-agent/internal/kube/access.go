package kube

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"coven/shared/access"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

const (
	revocationPolicy = "coven-removed-units"
	// SharedGroup is the group of ledger.SharedIdentity.
	SharedGroup = "kubeadm:cluster-admins"
)

// Testers names the e2e units that are administrators now: those that are in a run.
func Testers(v relation.View) (names []string) {
	for _, g := range v.Grants {
		if r, started := v.Records[g.Unit]; g.Role == catalog.E2E && g.Alive() && v.Spec.Controlled(g.Unit.App()) && started && !r.Idle {
			names = append(names, access.UnitName(g.Unit))
		}
	}
	return names
}

// Access returns the objects that give the operators, the units and the metrics' readers their rights.
// Applying never deletes, so a binding that nobody has any more stays, with no subjects.
func Access(v relation.View) ([]Object, error) {
	l := v.Ledger
	var operators []string
	for _, o := range ledger.NamedOperators(l) {
		operators = append(operators, o.Identity())
	}
	admins := binding(SharedGroup, "cluster-admin", rbacv1.GroupKind, SharedGroup)
	if l.Access.SharedRemoved {
		// The masters' own admin.conf is in the group too, and keeps its rights.
		admins = binding(SharedGroup, "cluster-admin", rbacv1.UserKind, "kubernetes-admin")
	}
	objects := []runtime.Object{
		binding("coven:operators", "cluster-admin", rbacv1.UserKind, operators...),
		admins,
		binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", rbacv1.UserKind, "kube-apiserver-kubelet-client"),
		binding("coven:testers", "cluster-admin", rbacv1.UserKind, Testers(v)...),
	}
	objects = slices.Concat(objects, policyAccess(l), metricsAccess(l))
	evicted := slices.ContainsFunc(l.Grants, func(g ledger.Grant) bool { return g.Removal == ledger.Evicted })
	if evicted || len(l.Revoked) > 0 || len(l.Access.Removed) > 0 {
		objects = append(objects, refusal(access.RemovedIn(l))...)
	}
	return Convert(objects...)
}

func binding(name, role, kind string, subjects ...string) *rbacv1.ClusterRoleBinding {
	b := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	}
	for _, s := range subjects {
		b.Subjects = append(b.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: kind, Name: s})
	}
	return b
}

// refusal stops all writes by those who were removed. It holds even on an API server that does not
// check its callers against the removals, or whose agent has not told it of the last ones.
func refusal(removed access.Removed) []runtime.Object {
	name, all := metav1.ObjectMeta{Name: revocationPolicy}, []string{"*"}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.OperationAll},
				Rule:       admissionv1.Rule{APIGroups: all, APIVersions: all, Resources: []string{"*/*"}, Scope: new(admissionv1.AllScopes)},
			},
		}}},
		MatchConditions: []admissionv1.MatchCondition{{
			Name: "certified-by-coven",
			Expression: `has(request.userInfo.username) && has(request.userInfo.groups) && ` +
				`("system:nodes" in request.userInfo.groups || request.userInfo.username.startsWith("coven:"))`,
		}},
		Validations: []admissionv1.Validation{{
			Expression:        "!(" + removed.Expression("request.userInfo.username", "request.userInfo.groups") + ")",
			MessageExpression: fmt.Sprintf(`"system:nodes" in request.userInfo.groups ? %q : %q`, access.UnitRemoved, "this user was removed from the cluster"),
			Reason:            new(metav1.StatusReasonForbidden),
		}},
	}}
	return []runtime.Object{policy, &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: name,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: revocationPolicy, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}}
}

// KubeadmConfig returns the ConfigMap in which tools look for the configuration
// of a kubeadm cluster. Coven never reads it.
func KubeadmConfig(clusterConfiguration []byte) ([]Object, error) {
	return Convert(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kubeadm-config"},
		Data:       map[string]string{"ClusterConfiguration": string(clusterConfiguration)},
	})
}

// Convert turns objects of known kinds into what a Keeper takes.
func Convert(typed ...runtime.Object) ([]Object, error) {
	objects := make([]Object, len(typed))
	for i, t := range typed {
		objects[i] = &unstructured.Unstructured{}
		if err := scheme.Scheme.Convert(t, objects[i], nil); err != nil {
			return nil, fmt.Errorf("cannot encode a %T: %w", t, err)
		}
		unstructured.RemoveNestedField(objects[i].Object, "status")
	}
	return objects, nil
}
