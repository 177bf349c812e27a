package security

import (
	"slices"
	"strings"

	"coven/shared/inspect"
)

func auditLog(n Node) []finding {
	server := n.Processes[inspect.APIServer]
	log := slices.IndexFunc(n.Files, func(f inspect.File) bool { return f.Use == inspect.AuditLog })
	switch {
	case server.Flags.Value("audit-policy-file") == "":
		return one(bad("%s", shown(n, inspect.APIServer, "audit-policy-file")))
	case !slices.ContainsFunc(server.AuditRules, func(r inspect.AuditRule) bool { return r.Level != "None" }):
		return one(bad("every rule of the audit policy has the level None"))
	case log >= 0 && !n.Files[log].Empty:
		return one(good("kube-apiserver has written events to %s", n.Files[log].Path))
	case server.Flags.Value("audit-log-path") == "-":
		return one(good("kube-apiserver sends events to its container's output"))
	case server.Flags.Value("audit-webhook-config-file") != "":
		return one(good("kube-apiserver sends events to a webhook"))
	}
	return one(bad("%s, and no event has reached the machine's disk", shown(n, inspect.APIServer, "audit-log-path")))
}

// sensitive lists the resources whose requests or answers hold credentials.
var sensitive = []struct{ group, resource string }{{"", "secrets"}, {"", "serviceaccounts/token"}, {"authentication.k8s.io", "tokenreviews"}}

func auditContent(n Node) (found []finding) {
	rules := n.Processes[inspect.APIServer].AuditRules
	for _, s := range sensitive {
		// The first rule that matches a request decides, so one that matches them all ends the search.
		for i, rule := range rules {
			some, all := selects(rule, s.group, s.resource)
			if some && strings.HasPrefix(rule.Level, "Request") {
				found = append(found, bad("rule %d of the audit policy records %s at the level %s", i+1, s.resource, rule.Level))
			}
			if all {
				break
			}
		}
	}
	return orElse(found, good("none of the audit policy's %s records the content of Secrets or tokens", count(len(rules), "rule")))
}

// selects reports whether a rule matches some requests for a resource, and whether it matches all.
func selects(rule inspect.AuditRule, group, resource string) (some, all bool) {
	some = len(rule.Resources) == 0 && len(rule.NonResourceURLs) == 0
	all = some
	main, sub, _ := strings.Cut(resource, "/")
	for _, r := range rule.Resources {
		if (r.Group == group || r.Group == "*") && (len(r.Resources) == 0 || covers(r.Resources, resource, main+"/*", "*/"+sub)) {
			some, all = true, all || len(r.ResourceNames) == 0
		}
	}
	return some, all && len(rule.Users)+len(rule.UserGroups)+len(rule.Verbs)+len(rule.Namespaces) == 0
}

const (
	auditDays      = 30
	auditMegabytes = 1000
)

func auditRetention(n Node) []finding {
	flags := n.Processes[inspect.APIServer].Flags
	switch flags.Value("audit-log-path") {
	case "":
		return one(bad("%s", shown(n, inspect.APIServer, "audit-log-path")))
	case "-":
		return one(good("kube-apiserver keeps no file; whatever collects its output decides"))
	}
	// The defaults are the API server's. Zero means no limit.
	days, old, size := flags.Int("audit-log-maxage", 366), flags.Int("audit-log-maxbackup", 100), flags.Int("audit-log-maxsize", 100)
	ok := (days == 0 || days >= auditDays) && (old == 0 || size == 0 || (old+1)*size >= auditMegabytes)
	return one(find(ok, "kube-apiserver runs with --audit-log-maxage=%d, --audit-log-maxbackup=%d and --audit-log-maxsize=%d", days, old, size))
}
