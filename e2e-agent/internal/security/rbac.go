package security

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

const (
	accountPrefix = "system:serviceaccount:"
	// allAccounts is the group of every service account. With ":NAMESPACE" it is that of one namespace's.
	allAccounts = "system:serviceaccounts"
)

// forbid finds each binding that gives such a subject such a rule. ok is the finding if there is none.
func forbid(subject func(name string) bool, rule func(Grant, rbacv1.PolicyRule) bool, ok string) judge {
	return onCluster(func(c Cluster) (found []finding) {
		for _, g := range c.Grants {
			for _, s := range g.Subjects {
				if subject(userName(s)) && slices.ContainsFunc(g.Rules, func(r rbacv1.PolicyRule) bool { return rule(g, r) }) {
					found = append(found, bad("%s gives the role %s to %s", g, g.Role, userName(s)))
				}
			}
		}
		return orElse(found, good("of %s, %s", count(len(c.Grants), "binding"), ok))
	})
}

func isAnonymous(name string) bool {
	return name == "system:anonymous" || name == "system:unauthenticated"
}

func isEveryone(name string) bool { return name == "system:authenticated" || name == allAccounts }

func isAccount(name string) bool {
	return strings.HasPrefix(name, accountPrefix) || strings.HasPrefix(name, allAccounts)
}

// isDefaultAccount includes the group of a namespace's accounts, since the default one is in it.
func isDefaultAccount(name string) bool {
	return strings.HasPrefix(name, accountPrefix) && strings.HasSuffix(name, ":default") || strings.HasPrefix(name, allAccounts+":")
}

func anyRule(Grant, rbacv1.PolicyRule) bool { return true }

// beyondPublic is false for the paths of health, the version, and the public keys that verify tokens.
func beyondPublic(_ Grant, r rbacv1.PolicyRule) bool {
	return len(r.Resources) > 0 || hasOther(r.NonResourceURLs, "/healthz", "/livez", "/readyz", "/version", "/version/",
		"/.well-known/openid-configuration", "/.well-known/openid-configuration/", "/openid/v1/jwks", "/openid/v1/jwks/")
}

// isPowerful is true for a rule that changes objects, reads Secrets, or opens a way into a node or a pod.
func isPowerful(_ Grant, r rbacv1.PolicyRule) bool {
	// Creating one of these reviews only asks the server about oneself.
	writes := hasOther(r.Verbs, "get", "list", "watch") && hasOther(r.Resources, "selfsubjectaccessreviews", "selfsubjectrulesreviews", "selfsubjectreviews")
	return writes || covers(r.APIGroups, "") &&
		covers(r.Resources, "secrets", "nodes/proxy", "pods/exec", "pods/attach", "pods/portforward", "*/proxy", "*/exec", "*/attach", "*/portforward")
}

func isUnlimited(g Grant, r rbacv1.PolicyRule) bool {
	return g.Namespace == "" && covers(r.Verbs) && covers(r.APIGroups) && covers(r.Resources) && len(r.ResourceNames) == 0
}

func noLegacyTokens(c Cluster) (found []finding) {
	if c.SecretsErr != nil {
		return one(bad("%v", c.SecretsErr))
	}
	for _, name := range c.LegacyTokens {
		found = append(found, bad("Secret %s holds a token that never expires", name))
	}
	return orElse(found, good("no Secret has the type kubernetes.io/service-account-token"))
}
