//go:build cluster

package access

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"coven/shared/access"
	"coven/shared/ledger"
	h "coven/test/harness"
	"coven/test/sample"
)

// oldLedger has had so many units that it has forgotten the first that were removed.
func oldLedger(t *testing.T) ledger.Ledger {
	l := sample.Ledger(t)
	for range 300 {
		var g ledger.Grant
		l, g = sample.Grow(t, l, "worker")
		l = sample.Revoke(t, l, g.Unit)
	}
	l = sample.Apply(t, l, sample.Depart(true, "worker/1"))
	l.Access = ledger.Access{LastSerial: 5, Users: []ledger.User{{Name: "a", Serial: 2}}}
	return l
}

// agreesOnRemoved has the API server run the expression of a made-up ledger, in an admission policy for one ConfigMap.
func agreesOnRemoved(t *testing.T, m *h.Model) {
	const name = "expression"
	removed, admission := access.RemovedIn(oldLedger(t)), m.Kube(t).AdmissionregistrationV1()
	meta := metav1.ObjectMeta{Name: name}
	_, err := admission.ValidatingAdmissionPolicies().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			ResourceNames: []string{name},
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			},
		}}},
		Validations: []admissionv1.Validation{{Expression: "!(" + removed.Expression("string(object.data.user)", `string(object.data.groups).split(",")`) + ")", Message: "matched"}},
	}}, metav1.CreateOptions{})
	h.Must(t, err)
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{})
	h.Must(t, err)
	admin := callerOf(t, rest.CopyConfig(m.Kube(t).Config))
	agrees := func(user, groups string) error {
		_, err := admin.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"user": user, "groups": groups}},
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil && !strings.HasSuffix(err.Error(), "matched") {
			return err
		}
		return h.Is(fmt.Sprintf("%q in %q was removed", user, groups), err != nil, removed.Has(user, strings.Split(groups, ",")))
	}
	h.Eventually(t, func() error { return agrees("coven:user:a:1", "") })
	for _, name := range []string{
		"", "alice", "coven:master", "coven:operator", "coven:operators", "coven:operator:x", "coven:metrics:7", "coven:user:", "coven:user:a:2", "coven:user:a:5", "coven:user:a:6",
		"coven:user:a:99999999999999999999", "coven:user:a:2:3", "coven:user:a:-1", "coven:unit:", "coven:unit:worker/", "coven:unit:worker/x", "coven:unit:worker/0", "coven:unit:worker/1",
		"coven:unit:worker/2", "coven:unit:worker/02", "coven:unit:worker/301", "coven:unit:worker/302", "coven:unit:worker/99999999999999999999", "coven:unit:other/2", "coven:unit:a/b/2",
	} {
		check(t, "as a user", agrees(name, ""))
		check(t, "as a group", agrees("somebody", "system:nodes,"+name))
	}
}
