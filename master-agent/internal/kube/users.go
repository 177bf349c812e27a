package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"coven/shared/access"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

const (
	// usersLabel marks the bindings that are deleted once the ledger has no use for them.
	usersLabel = "coven/users"
	// removedRole must not exist. RBAC quotes the name of a missing role in each refusal, which
	// tells a removed user why, even where nothing checks callers against the removals.
	removedRole = "coven:this-user-was-removed"
)

// UserBindings returns one binding for each role and namespace that users have.
func UserBindings(l ledger.Ledger) ([]Object, error) {
	type scope struct{ namespace, role string }
	subjects := map[scope][]string{}
	for _, u := range l.Access.Users {
		namespaces := u.Namespaces
		if len(namespaces) == 0 {
			namespaces = []string{metav1.NamespaceAll}
		}
		for _, namespace := range namespaces {
			s := scope{namespace, string(u.Role)}
			subjects[s] = append(subjects[s], u.Identity())
		}
	}
	label := map[string]string{usersLabel: "true"}
	var objects []runtime.Object
	for _, s := range slices.SortedFunc(maps.Keys(subjects), func(a, b scope) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.role, b.role))
	}) {
		b := binding("coven:users:"+s.role, s.role, rbacv1.UserKind, subjects[s]...)
		if b.Labels, b.Namespace = label, s.namespace; s.namespace == metav1.NamespaceAll {
			objects = append(objects, b)
		} else {
			objects = append(objects, &rbacv1.RoleBinding{ObjectMeta: b.ObjectMeta, RoleRef: b.RoleRef, Subjects: b.Subjects})
		}
	}
	if removed := removedUsers(l); len(removed) > 0 {
		b := binding("coven:removed", removedRole, rbacv1.UserKind, removed...)
		b.Labels = label
		objects = append(objects, b)
	}
	return Convert(objects...)
}

func removedUsers(l ledger.Ledger) (names []string) {
	for _, r := range l.Access.Removed {
		names = append(names, r.Identity)
	}
	for _, r := range l.Revoked {
		if l.Spec.Applications[r.Unit.App()].Role == catalog.E2E {
			names = append(names, access.UnitName(r.Unit))
		}
	}
	return names
}

// KeepUserBindings applies the bindings. One whose namespace is gone waits for its return.
func KeepUserBindings(ctx context.Context, k *Keeper, bindings []Object, change Changer) (err error) {
	for _, b := range bindings {
		if failure := k.Keep(ctx, []Object{b}, change); !apierrors.IsNotFound(failure) && !apierrors.HasStatusCause(failure, corev1.NamespaceTerminatingCause) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// PruneUserBindings deletes the users' bindings that are not among the wanted.
func PruneUserBindings(ctx context.Context, c *Client, wanted []Object, change Changer) error {
	labelled := metav1.ListOptions{LabelSelector: usersLabel}
	everywhere, err := c.typed.RbacV1().ClusterRoleBindings().List(ctx, labelled)
	if err != nil {
		return fmt.Errorf("cannot list the users' bindings: %w", err)
	}
	namespaced, err := c.typed.RbacV1().RoleBindings(metav1.NamespaceAll).List(ctx, labelled)
	if err != nil {
		return fmt.Errorf("cannot list the users' bindings: %w", err)
	}
	var live []runtime.Object
	for i := range everywhere.Items {
		live = append(live, &everywhere.Items[i])
	}
	for i := range namespaced.Items {
		live = append(live, &namespaced.Items[i])
	}
	stale, err := Convert(live...)
	if err == nil {
		_, err = c.Objects.Delete(ctx, slices.DeleteFunc(stale, func(o Object) bool {
			return slices.ContainsFunc(wanted, func(w Object) bool { return Describe(w) == Describe(o) })
		}), change)
	}
	return err
}

// MayRead asks the API server whether a user may list the pods of a namespace, which each of the users' roles allows.
func MayRead(ctx context.Context, c *Client, user, namespace string, groups ...string) (bool, error) {
	review, err := c.typed.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, Groups: groups, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "list", Resource: "pods"},
	}}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
