package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"coven/master-agent/internal/authority"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

const (
	revocationPolicy = "coven-removed-units"
	// namesPerRule keeps an expression far below CEL's limit on length.
	namesPerRule = 500
)

// Access returns the objects that say who may use the cluster.
func Access(l ledger.Ledger) ([]Object, error) {
	var testers, removed []string
	for _, g := range l.Grants {
		if g.Role == catalog.E2E && g.Alive() && l.Spec.Controlled(g.Unit.App()) {
			testers = append(testers, authority.UnitName(g.Unit))
		} else if g.Role.IsNode() && g.Removal == ledger.Evicted {
			removed = append(removed, authority.UnitName(g.Unit))
		}
	}
	for _, r := range l.Revoked {
		if r.Node != "" {
			removed = append(removed, authority.UnitName(r.Unit))
		}
	}
	objects := []runtime.Object{
		binding(authority.AdminGroup, "cluster-admin", rbacv1.GroupKind, authority.AdminGroup),
		binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", rbacv1.UserKind, "kube-apiserver-kubelet-client"),
		binding("coven:testers", "cluster-admin", rbacv1.UserKind, testers...),
	}
	objects = slices.Concat(objects, policyAccess(l), metricsAccess(l))
	if len(removed) > 0 {
		objects = append(objects, refusal(removed)...)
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

// refusal stops all writes by the kubelets of removed units, whose certificates
// stay valid.
func refusal(groups []string) []runtime.Object {
	name, all := metav1.ObjectMeta{Name: revocationPolicy}, []string{"*"}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.OperationAll},
				Rule:       admissionv1.Rule{APIGroups: all, APIVersions: all, Resources: []string{"*/*"}, Scope: new(admissionv1.AllScopes)},
			},
		}}},
		MatchConditions: []admissionv1.MatchCondition{{
			Name: "kubelet", Expression: `has(request.userInfo.groups) && "system:nodes" in request.userInfo.groups`,
		}},
	}}
	slices.Sort(groups)
	for chunk := range slices.Chunk(groups, namesPerRule) {
		quoted := make([]string, len(chunk))
		for i, group := range chunk {
			quoted[i] = strconv.Quote(group)
		}
		policy.Spec.Validations = append(policy.Spec.Validations, admissionv1.Validation{
			Expression: "!request.userInfo.groups.exists(g, g in [" + strings.Join(quoted, ", ") + "])",
			Message:    "this unit was removed from its model",
			Reason:     new(metav1.StatusReasonForbidden),
		})
	}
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
