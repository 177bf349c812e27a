package losses

import (
	"encoding/csv"
	"encoding/json"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// accessFlags are the beginnings of the API server's flags that say who a caller is, or what it may do.
var accessFlags = []string{
	"oidc-", "authentication-config", "authentication-token-webhook-config-file", "token-auth-file", "api-audiences",
	"service-account-issuer", "authorization-config", "authorization-webhook-config-file",
}

// access is the ways in which a spec lets callers in.
type access struct {
	flags []string
	// issuers and users come from the extra files that those flags name.
	issuers, users []string
}

func (c Change) accessOf(s spec.Spec) (a access) {
	plane := s.ControlPlane()
	files, unreadable := catalog.ParseFiles(c.Secrets[plane.Files])
	for _, f := range plane.Flags[catalog.OptAPIArgs] {
		if f.Value == "" || !slices.ContainsFunc(accessFlags, func(start string) bool { return strings.HasPrefix(f.Name, start) }) {
			continue
		}
		a.flags = append(a.flags, f.Name)
		switch file := files[path.Base(f.Value)]; {
		case f.Name == "oidc-issuer-url":
			a.issuers = append(a.issuers, f.Value)
		case unreadable != nil:
			// Files that do not parse let nobody in.
		case f.Name == "authentication-config":
			a.issuers = append(a.issuers, issuersIn(file)...)
		case f.Name == "token-auth-file":
			a.users = append(a.users, usersIn(file)...)
		}
	}
	return a
}

func issuersIn(authenticationConfig string) (issuers []string) {
	var config struct {
		JWT []struct{ Issuer struct{ URL string } }
	}
	_ = yaml.Unmarshal([]byte(authenticationConfig), &config)
	for _, jwt := range config.JWT {
		issuers = append(issuers, jwt.Issuer.URL)
	}
	return issuers
}

// usersIn reads lines of TOKEN,USER,UID[,GROUPS].
func usersIn(tokenFile string) (users []string) {
	reader := csv.NewReader(strings.NewReader(tokenFile))
	reader.FieldsPerRecord = -1
	lines, _ := reader.ReadAll()
	for _, fields := range lines {
		if len(fields) >= 3 {
			users = append(users, fields[1])
		}
	}
	return users
}

func (c Change) authentication() []string {
	was, now := c.accessOf(c.Now.Spec), c.accessOf(c.Next.Spec)
	return slices.Concat(
		dropped("drop the API server's flag %s, which controls access", was.flags, now.flags),
		dropped("stop accepting tokens from %s", was.issuers, now.issuers),
		dropped("stop accepting the static token of user %q", was.users, now.users),
	)
}

// audits reports whether an audit policy, in JSON, records anything.
func audits(policy string) bool {
	type rule struct{ Level string }
	var p struct{ Rules []rule }
	return json.Unmarshal([]byte(policy), &p) == nil && slices.ContainsFunc(p.Rules, func(r rule) bool { return r.Level != "None" })
}

func (c Change) auditing() (losses []string) {
	was, now := c.Now.Spec.ControlPlane(), c.Next.Spec.ControlPlane()
	if audits(was.AuditPolicy) && !audits(now.AuditPolicy) {
		losses = append(losses, "switch off auditing, which "+catalog.OptAuditPolicy+" turns on")
	}
	if was.AuditWebhook != "" && now.AuditWebhook == "" {
		losses = append(losses, "stop sending audit events to the webhook of "+catalog.OptAuditWebhook)
	}
	return losses
}

// loginsOf names the servers that the nodes log in to when they pull images.
func (c Change) loginsOf(s spec.Spec) (servers []string) {
	pulls := s.Pulls()
	// A node cannot use a value that does not parse, so it logs in nowhere with it.
	if registries, err := catalog.ParseRegistries(c.Secrets[pulls.Registries]); err == nil {
		for _, r := range registries {
			if u, err := url.Parse(r.URL); err == nil && (r.Username != "" || r.Cert != "") {
				servers = append(servers, "registry "+u.Host)
			}
		}
	}
	for option, ref := range map[string]spec.SecretRef{catalog.OptHTTPProxy: pulls.HTTPProxy, catalog.OptHTTPSProxy: pulls.HTTPSProxy} {
		text, err := catalog.ParseProxyURL(c.Secrets[ref])
		if err != nil {
			continue
		}
		if u, err := url.Parse(text); err == nil && u.User != nil {
			servers = append(servers, "the proxy of "+option)
		}
	}
	return servers
}

func (c Change) credentials() []string {
	losses := dropped("drop the credentials for %s", c.loginsOf(c.Now.Spec), c.loginsOf(c.Next.Spec))
	isProvider := func(f catalog.Flag) bool { return f.Name == "image-credential-provider-config" && f.Value != "" }
	for _, app := range slices.Sorted(maps.Keys(c.Next.Spec.Applications)) {
		if slices.ContainsFunc(c.Now.Spec.Kubelet(app).Flags, isProvider) && !slices.ContainsFunc(c.Next.Spec.Kubelet(app).Flags, isProvider) {
			losses = append(losses, "drop the registry credential provider of "+app)
		}
	}
	return losses
}
