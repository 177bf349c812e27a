// Package losses works out what a change of the ledger would delete or switch
// off, so that an operator can be asked first. It does no I/O. Each loss is a
// phrase that starts with a verb, and none quotes a secret.
package losses

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/storage"
	"coven/templates"
)

// Change is a step from one ledger to the next.
type Change struct {
	Now, Next ledger.Ledger
	// Secrets has the values of both ledgers' secret options.
	Secrets spec.Secrets
	// Manifests is what the change of the extra manifests deletes. Secrets lacks their values, which are large.
	Manifests []string
}

// OfOptions lists what the new options delete or switch off.
func (c Change) OfOptions() []string {
	return slices.Concat(c.objects(), c.droppedAddons(), c.runtimes(), c.authentication(), c.auditing(), c.profile(), c.refusal(), c.credentials(), c.enforcement(), c.apiAddress(), c.backups())
}

// EndsEnforcement reports whether NetworkPolicies stop counting.
func (c Change) EndsEnforcement() bool {
	return c.Now.Spec.Cluster().EnforcesPolicies() && !c.Next.Spec.Cluster().EnforcesPolicies()
}

func (c Change) enforcement() []string {
	if !c.EndsEnforcement() {
		return nil
	}
	return []string{"switch off the enforcement of NetworkPolicies, which " + catalog.OptNetworkPolicy + " turns on"}
}

// OfPolicies lists the NetworkPolicies that stop counting when enforcement ends. It takes the outcome of listing them.
func OfPolicies(names []string, unlisted error) (losses []string) {
	if unlisted != nil {
		return []string{fmt.Sprintf("stop enforcing NetworkPolicies that cannot be named: %v", unlisted)}
	}
	return dropped("stop enforcing NetworkPolicy %s", names, nil)
}

// OfRelations lists what ends with a relation, or with the options of an existing Ceph.
func (c Change) OfRelations() (losses []string) {
	for _, r := range c.Now.Spec.Relations {
		stays := func(g ledger.Grant) bool { return g.Unit.App() == r.Requirer && g.Alive() }
		if r.Endpoint != catalog.KubeControl || c.Next.Spec.Controlled(r.Requirer) || !slices.ContainsFunc(c.Next.Grants, stays) {
			continue
		}
		if c.Now.Spec.Applications[r.Requirer].Role.IsNode() {
			losses = append(losses, fmt.Sprintf("close the nodes of %s to new pods, and stop renewing their certificates", r.Requirer))
		} else {
			losses = append(losses, fmt.Sprintf("take away the access of %s to the cluster", r.Requirer))
		}
	}
	if c.Now.Storage != nil && c.Now.Spec.WantsCeph() && !c.Next.Spec.WantsCeph() {
		losses = append(losses, fmt.Sprintf("delete the StorageClasses %s, %s and %s and disconnect Ceph, once no volume or snapshot is left",
			storage.ClassXFS, storage.ClassExt4, storage.ClassCephFS))
	}
	return losses
}

func (c Change) objects() (losses []string) {
	for _, a := range templates.Addons {
		if c.Now.Spec.Addons().Runs(a) && !c.Next.Spec.Addons().Runs(a) {
			losses = append(losses, fmt.Sprintf("delete %s, which %s", a.Name, a.Purpose))
		}
	}
	return append(losses, c.Manifests...)
}

// droppedAddons names the add-ons' objects that a new patch drops.
func (c Change) droppedAddons() []string {
	drops := func(s spec.Spec) (objects []string) {
		for _, p := range s.Addons().Patches {
			if p.Drop {
				objects = append(objects, p.Kind+" "+p.Name)
			}
		}
		return objects
	}
	return dropped("delete %s, which "+catalog.OptAddonPatches+" drops", drops(c.Next.Spec), drops(c.Now.Spec))
}

// dropped words each name that is in before and not in after.
func dropped(format string, before, after []string) (losses []string) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(before))) {
		if !slices.Contains(after, name) {
			losses = append(losses, fmt.Sprintf(format, name))
		}
	}
	return losses
}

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

func (c Change) refusal() []string {
	if c.Now.Spec.RefusesRemoved() && !c.Next.Spec.RefusesRemoved() {
		return []string{"let removed nodes read the API again, which " + catalog.OptRefuseRemoved + " prevents"}
	}
	return nil
}

func (c Change) auditing() (losses []string) {
	was, now := c.Now.Spec.ControlPlane(), c.Next.Spec.ControlPlane()
	byProfile := func(o spec.ControlPlane) bool { return o.AuditPolicy == "" && o.Profile.Hardens() }
	switch {
	case audits(now.AuditPolicy):
	case audits(was.AuditPolicy) && byProfile(now):
		losses = append(losses, "switch off auditing by "+catalog.OptAuditPolicy+", and log only what the profile's own policy does")
	case audits(was.AuditPolicy):
		losses = append(losses, "switch off auditing, which "+catalog.OptAuditPolicy+" turns on")
	case byProfile(was) && !byProfile(now):
		losses = append(losses, "switch off auditing, which "+catalog.OptProfile+" turns on")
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
