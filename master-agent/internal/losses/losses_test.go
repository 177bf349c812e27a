package losses

import (
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

func ledgerWith(options spec.Options, secrets spec.Secrets) ledger.Ledger {
	master := spec.Application{Role: catalog.Master, Options: options}.WithDefaults().Seal(secrets)
	return ledger.Ledger{Spec: spec.Spec{Applications: map[string]spec.Application{"master": master}}}
}

func TestOptionsThatDeleteOrSwitchOffAreNamed(t *testing.T) {
	const (
		policy = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}"
		login  = `[{"url": "https://registry.example.com", "username": "me", "password": "hunter2"}]`
		tokens = "token-auth-file=" + catalog.ExtraFilesDir + "/tokens"
		jwt    = "authentication-config=" + catalog.ExtraFilesDir + "/auth"
	)
	for name, c := range map[string]struct{ option, was, now, flags, want string }{
		"a runtime goes":            {catalog.OptExtraRuntimes, "{a: {binary: /a}}", "", "", "take runtime a off the nodes of master, where its pods then cannot restart; delete RuntimeClass a, which leaves extra-runtimes"},
		"a patch drops":             {catalog.OptAddonPatches, "", "{kind: Deployment, name: coredns, drop: true}", "", "delete Deployment coredns, which addon-patches drops"},
		"a patch stops dropping":    {catalog.OptAddonPatches, "{kind: Deployment, name: coredns, drop: true}", "", "", ""},
		"metrics":                   {"enable-metrics", "true", "false", "", `delete metrics-server, which "kubectl top" and autoscaling need`},
		"an OIDC flag goes":         {catalog.OptAPIArgs, "oidc-groups-claim=g v=2", "v=2", "", "drop the API server's flag oidc-groups-claim, which controls access"},
		"another issuer":            {catalog.OptAPIArgs, "oidc-issuer-url=https://a", "oidc-issuer-url=https://b", "", "stop accepting tokens from https://a"},
		"another flag goes":         {catalog.OptAPIArgs, "oidc-client-id=k v=2", "oidc-client-id=k", "", ""},
		"a user goes":               {catalog.OptExtraFiles, "tokens: |\n  hunter2,ann,1\n  t,bob,2,\"a,b\"", "tokens: t,bob,2", tokens, `stop accepting the static token of user "ann"`},
		"a token is replaced":       {catalog.OptExtraFiles, "tokens: hunter2,ann,1", "tokens: other,ann,1", tokens, ""},
		"an issuer goes":            {catalog.OptExtraFiles, "auth: 'jwt: [{issuer: {url: https://a}}]'", "auth: 'jwt: []'", jwt, "stop accepting tokens from https://a"},
		"no audit policy":           {catalog.OptAuditPolicy, policy, "", "", "switch off auditing by audit-policy, and log only what the profile's own policy does"},
		"a first policy of nothing": {catalog.OptAuditPolicy, "", strings.Replace(policy, "Metadata", "None", 1), "", "switch off auditing, which profile turns on"},
		"a first policy":            {catalog.OptAuditPolicy, "", policy, "", ""},
		"a higher profile":          {catalog.OptProfile, "none", "cis", "", ""},
		"a lower profile":           {catalog.OptProfile, "cis", "default", "", "stop enforcing Pod Security and the default seccomp profile, which profile=cis turns on"},
		"no profile":                {catalog.OptProfile, "default", "none", "", "switch off auditing, which profile turns on; switch off the security defaults of profile, such as the limit on anonymous requests"},
		"a policy of nothing":       {catalog.OptAuditPolicy, policy, strings.Replace(policy, "Metadata", "None", 1), "", "switch off auditing, which audit-policy turns on"},
		"another policy":            {catalog.OptAuditPolicy, policy, strings.Replace(policy, "Metadata", "Request", 1), "", ""},
		"no webhook":                {catalog.OptAuditWebhook, "hunter2", "", "", "stop sending audit events to the webhook of audit-webhook-config"},
		"no enforcement":            {catalog.OptNetworkPolicy, "true", "false", "", "switch off the enforcement of NetworkPolicies, which network-policy turns on"},
		"enforcement":               {catalog.OptNetworkPolicy, "false", "true", "", ""},
		"no login":                  {catalog.OptRegistries, login, `[{"url": "https://registry.example.com"}]`, "", "drop the credentials for registry registry.example.com"},
		"another password":          {catalog.OptRegistries, login, strings.Replace(login, "hunter2", "other", 1), "", ""},
		"no proxy login":            {catalog.OptHTTPSProxy, "http://me:hunter2@proxy:3128", "http://proxy:3128", "", "drop the credentials for the proxy of https_proxy"},
		"no credential provider":    {catalog.OptKubeletArgs, "image-credential-provider-config=/etc/p", "", "", "drop the registry credential provider of master"},
	} {
		change := Change{Secrets: spec.Secrets{}}
		for value, l := range map[string]*ledger.Ledger{c.was: &change.Now, c.now: &change.Next} {
			options := spec.Options{catalog.OptAPIArgs: c.flags}
			options[c.option] = value
			*l = ledgerWith(options, change.Secrets)
		}
		if got := strings.Join(change.OfOptions(), "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEndingARelationNamesWhatStops(t *testing.T) {
	now := ledgerWith(nil, nil)
	for name, role := range map[string]catalog.Role{"web": catalog.Worker, "empty": catalog.Worker, "e2e": catalog.E2E} {
		now.Spec.Applications[name] = spec.Application{Role: role}
	}
	for _, name := range []string{"web", "empty", "e2e"} {
		now.Spec.Relations = append(now.Spec.Relations, spec.Relation{Endpoint: catalog.KubeControl, Provider: "master", Requirer: name})
	}
	now.Spec.Relations = append(now.Spec.Relations, spec.Relation{Endpoint: catalog.CephClient, Provider: "ceph", Requirer: "master"})
	now.Grants = []ledger.Grant{{Enrolment: ledger.Enrolment{Unit: "web/0"}}, {Enrolment: ledger.Enrolment{Unit: "e2e/0"}}}
	now.Storage = &ledger.Storage{}
	if got := (Change{Now: now, Next: now}).OfRelations(); got != nil {
		t.Errorf("with no change: %q", got)
	}
	next := now
	next.Spec.Relations = nil
	got := Change{Now: now, Next: next}.OfRelations()
	if len(got) != 3 || !strings.Contains(got[0], "nodes of web") || !strings.Contains(got[1], "access of e2e") || !strings.Contains(got[2], "StorageClasses") {
		t.Errorf("got %q", got)
	}
}
