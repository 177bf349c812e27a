package security

import (
	"context"
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

func listGrants(ctx context.Context, client kubernetes.Interface) (grants []Grant, err error) {
	rbac, all := client.RbacV1(), metav1.ListOptions{}
	clusterRoles, err1 := rbac.ClusterRoles().List(ctx, all)
	roles, err2 := rbac.Roles(metav1.NamespaceAll).List(ctx, all)
	clusterBindings, err3 := rbac.ClusterRoleBindings().List(ctx, all)
	bindings, err4 := rbac.RoleBindings(metav1.NamespaceAll).List(ctx, all)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	rules := map[string][]rbacv1.PolicyRule{}
	for _, r := range clusterRoles.Items {
		rules[r.Name] = r.Rules
	}
	for _, r := range roles.Items {
		rules[qualified(r.Namespace, r.Name)] = r.Rules
	}
	for _, b := range clusterBindings.Items {
		grants = append(grants, Grant{Name: b.Name, Role: b.RoleRef.Name, Subjects: b.Subjects, Rules: rules[b.RoleRef.Name]})
	}
	for _, b := range bindings.Items {
		role := b.RoleRef.Name
		if b.RoleRef.Kind == "Role" {
			role = qualified(b.Namespace, role)
		}
		for i, s := range b.Subjects {
			if s.Kind == rbacv1.ServiceAccountKind && s.Namespace == "" {
				b.Subjects[i].Namespace = b.Namespace
			}
		}
		grants = append(grants, Grant{Namespace: b.Namespace, Name: b.Name, Role: role, Subjects: b.Subjects, Rules: rules[role]})
	}
	return grants, nil
}

func qualified(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

func (g Grant) String() string {
	if g.Namespace == "" {
		return "ClusterRoleBinding " + g.Name
	}
	return "RoleBinding " + qualified(g.Namespace, g.Name)
}

// userName is a subject as the API server names it in a request.
func userName(s rbacv1.Subject) string {
	if s.Kind == rbacv1.ServiceAccountKind {
		return accountPrefix + s.Namespace + ":" + s.Name
	}
	return s.Name
}

// covers reports whether a list in a rule has the wildcard, or one of names.
func covers(list []string, names ...string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return item == "*" || slices.Contains(names, item) })
}

// hasOther reports whether a list has anything but names.
func hasOther(list []string, names ...string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return !slices.Contains(names, item) })
}
