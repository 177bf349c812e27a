package kube

import (
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func grant(unit ledger.Unit, role catalog.Role, life ledger.Removal) ledger.Grant {
	return ledger.Grant{Enrolment: ledger.Enrolment{Unit: unit}, Role: role, Removal: life}
}

// accessObject returns what Access has under a description, or nil.
func accessObject[T any](t *testing.T, l ledger.Ledger, description string) *T {
	t.Helper()
	// Each unit has a record, and e2e/2 is between runs.
	v := relation.View{Ledger: l, Records: map[ledger.Unit]relation.Record{}}
	for _, g := range l.Grants {
		v.Records[g.Unit] = relation.Record{Idle: g.Unit == "e2e/2"}
	}
	objects, err := Access(v)
	if err != nil {
		t.Fatal(err)
	}
	i := slices.IndexFunc(objects, func(o Object) bool { return Describe(o) == description })
	if i < 0 {
		return nil
	}
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Object, typed); err != nil {
		t.Fatal(err)
	}
	return typed
}

func TestOnlyRelatedTestersInARunAreAdmins(t *testing.T) {
	l := ledger.Ledger{
		Spec: spec.Spec{
			Applications: map[string]spec.Application{"master": {Role: catalog.Master}},
			Relations:    []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "e2e"}},
		},
		Grants: []ledger.Grant{
			grant("e2e/0", catalog.E2E, ""), grant("e2e/1", catalog.E2E, ledger.Leaving), grant("e2e/2", catalog.E2E, ""),
			grant("master/0", catalog.Master, ""), grant("unrelated/0", catalog.E2E, ""),
		},
	}
	const testers = "ClusterRoleBinding coven:testers"
	if b := accessObject[rbacv1.ClusterRoleBinding](t, l, testers); b == nil || len(b.Subjects) != 1 || b.Subjects[0].Name != "coven:unit:e2e/0" {
		t.Errorf("got %v", b)
	}
	// Applying never deletes, so it takes an empty binding to end the last one's access.
	l.Spec.Relations = nil
	if b := accessObject[rbacv1.ClusterRoleBinding](t, l, testers); b == nil || len(b.Subjects) != 0 {
		t.Errorf("with no relation, got %v", b)
	}
}

func TestRemovedKubeletsAreRefused(t *testing.T) {
	l := ledger.Ledger{Grants: []ledger.Grant{grant("worker/0", catalog.Worker, ledger.Leaving)}}
	policy := func() *admissionv1.ValidatingAdmissionPolicy {
		return accessObject[admissionv1.ValidatingAdmissionPolicy](t, l, "ValidatingAdmissionPolicy "+revocationPolicy)
	}
	if p := policy(); p != nil {
		t.Errorf("a node that is still draining gives %v", p)
	}

	l.Grants = append(l.Grants, grant("worker/2", catalog.Worker, ledger.Evicted))
	l.Revoked = []ledger.Revocation{{Unit: "worker/1", Node: "n"}, {Unit: "e2e/0"}}
	const want = `{"e2e":[0],"worker":[2,1]}`
	if p := policy(); p == nil || len(p.Spec.Validations) != 1 || !strings.Contains(p.Spec.Validations[0].Expression, want) {
		t.Fatalf("got %v, want %s", p, want)
	}
	b := accessObject[admissionv1.ValidatingAdmissionPolicyBinding](t, l, "ValidatingAdmissionPolicyBinding "+revocationPolicy)
	if b == nil || b.Spec.PolicyName != revocationPolicy || !slices.Contains(b.Spec.ValidationActions, admissionv1.Deny) {
		t.Errorf("the binding is %v", b)
	}
}

func TestOnlyGrantedNodesReadForPolicies(t *testing.T) {
	for value, want := range map[string][]string{"true": {"coven:unit:master/0", "coven:unit:worker/0"}, "false": nil} {
		l := ledger.Ledger{
			Spec: spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: spec.Options{catalog.OptNetworkPolicy: value}}}},
			Grants: []ledger.Grant{
				grant("e2e/0", catalog.E2E, ""), grant("master/0", catalog.Master, ""),
				grant("worker/0", catalog.Worker, ledger.Leaving), grant("worker/1", catalog.Worker, ledger.Evicted),
			},
		}
		var got []string
		for _, s := range accessObject[rbacv1.ClusterRoleBinding](t, l, "ClusterRoleBinding coven:network-policy").Subjects {
			got = append(got, s.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with the option %s, got %v", value, got)
		}
	}
}
