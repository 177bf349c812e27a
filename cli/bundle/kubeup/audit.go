package kubeup

import (
	"slices"
	"strings"

	"coven/shared/catalog"
)

const (
	auditSwitch  = "ENABLE_APISERVER_ADVANCED_AUDIT"
	auditPolicy  = "ADVANCED_AUDIT_POLICY"
	auditBackend = "ADVANCED_AUDIT_BACKEND"

	metadataPolicy = "{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived], rules: [{level: Metadata}]}"
)

var auditFlags = []flagVariable{
	{name: "ADVANCED_AUDIT_LOG_MODE", flag: "audit-log-mode"},
	{name: "ADVANCED_AUDIT_LOG_BUFFER_SIZE", flag: "audit-log-batch-buffer-size"},
	{name: "ADVANCED_AUDIT_LOG_MAX_BATCH_SIZE", flag: "audit-log-batch-max-size"},
	{name: "ADVANCED_AUDIT_LOG_MAX_BATCH_WAIT", flag: "audit-log-batch-max-wait"},
	{name: "ADVANCED_AUDIT_LOG_THROTTLE_QPS", flag: "audit-log-batch-throttle-qps"},
	{name: "ADVANCED_AUDIT_LOG_THROTTLE_BURST", flag: "audit-log-batch-throttle-burst"},
	{name: "ADVANCED_AUDIT_TRUNCATING_BACKEND", flag: "audit-log-truncate-enabled"},
}

// audit is on if the job says so, or tunes it and does not say otherwise, since
// kube-up's test clusters have it on.
func (t *translator) audit() {
	names := []string{auditPolicy, auditBackend}
	for _, v := range auditFlags {
		names = append(names, v.name)
	}
	given := slices.DeleteFunc(names, func(name string) bool { return t.get(name) == "" })
	on := len(given) > 0
	t.with(auditSwitch, func(value string) (err error) {
		on, err = catalog.ParseBool(value)
		return err
	})
	if !on {
		for _, name := range given {
			t.note(name, auditSwitch+" turns auditing off")
		}
		return
	}
	policy := t.get(auditPolicy)
	if policy == "" {
		policy = metadataPolicy
		t.note(auditPolicy, "it is unset, so every request is logged at the level Metadata, in place of kube-up's own policy")
	}
	t.check(auditPolicy, t.master.set(catalog.OptAuditPolicy, policy))
	if backend := strings.TrimSpace(t.get(auditBackend)); backend != "" && backend != "log" {
		t.note(auditBackend, "only the log is kept; "+whyWebhook)
	}
	t.flagValues(program{t.master, catalog.OptAPIArgs}, auditFlags...)
}
