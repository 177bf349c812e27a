//go:build cluster

package security

import (
	"strings"
	"testing"

	h "coven/test/harness"
)

const unsafeObjects = `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: robot}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: default, name: robot}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader, namespace: default}
rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: readers, namespace: default}
roleRef: {kind: Role, name: reader}
subjects: [{kind: User, name: "system:anonymous"}, {kind: Group, name: "system:authenticated"}, {kind: ServiceAccount, name: default}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: robot, namespace: default}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata: {name: robot, namespace: default, annotations: {kubernetes.io/service-account.name: robot}}
stringData: {note: ` + secret + `}
`

// findsChangesByHand makes only changes that the agents leave alone, or they would mend them before the suite looks.
func findsChangesByHand(t *testing.T, m *h.Model) {
	m.Apply(t, unsafeObjects)
	m.Sh(t, master, "install -m 644 /etc/kubernetes/pki/ca.key /etc/kubernetes/pki/ca.key.old; chown 1000 /var/lib/etcd")
	m.Sh(t, worker, "chmod 666 /run/containerd/containerd.sock; chmod 777 /etc/containerd; chown 1000 /var/lib/kubelet/config.yaml")
	failsOnly(t, m, "key-files", "data-files", "runtime-socket", "file-writers", "config-files",
		"rbac-anonymous", "rbac-everyone", "rbac-default-accounts", "rbac-admin-accounts", "legacy-tokens",
	).shows(t,
		"fault master/0: /etc/kubernetes/pki/ca.key.old has mode 0644 and owner 0:0",
		"fault worker/0: /run/containerd/containerd.sock has mode 0666",
		"fault RoleBinding default/readers gives the role default/reader to system:serviceaccount:default:default",
	)

	h.Must(t, m.Try(strings.NewReader(unsafeObjects), "kubectl", "--", "delete", "--ignore-not-found", "-f", "-").Err())
	m.Sh(t, master, "rm /etc/kubernetes/pki/ca.key.old; chown root /var/lib/etcd")
	m.Sh(t, worker, "chmod 660 /run/containerd/containerd.sock; chmod go-w /etc/containerd; chown root /var/lib/kubelet/config.yaml")
	failsOnly(t, m)
}

func findsPlainSecret(t *testing.T, m *h.Model) {
	const key = "/registry/secrets/default/plain"
	m.Sh(t, master, "etcdctl put "+key+` '{"apiVersion":"v1","kind":"Secret","metadata":{"name":"plain"},"stringData":{"a":"`+secret+`"}}'`)
	// The API server cannot list the Secrets while it cannot decrypt one.
	defer h.Eventually(t, func() error { return m.Try(nil, "kubectl", "--", "get", "secrets").Err() })
	defer m.Sh(t, master, "etcdctl del "+key)
	failsOnly(t, m, "secrets-encrypted", "legacy-tokens").shows(t, "fault master/0: etcd holds 1 Secret in plain text")
}

func configure(t *testing.T, m *h.Model, app string, args ...string) {
	t.Helper()
	m.Run(t, append([]string{"config", app, "--no-prompt"}, args...)...)
	m.Settle(t)
}

func failsWithNoProfile(t *testing.T, m *h.Model) {
	configure(t, m, "master", "profile=none", "refuse-removed=false")
	failsOnly(t, m, "api-anonymous", "api-removals", "tls-ciphers", "profiling", "audit-log", "audit-retention",
		"pod-security-warns", "pod-processes", "reserved-resources", "graceful-shutdown", "ended-pods",
	).shows(t, "answers an anonymous GET /version with 200", "kubelet on port 10250 agreed to TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA")
}

// findsUnsafeOptions sets options that win over the profile.
func findsUnsafeOptions(t *testing.T, m *h.Model) {
	configure(t, m, "master", "profile=default", "refuse-removed=true",
		"api-extra-args=token-auth-file=/etc/kubernetes/extra/tokens.csv requestheader-allowed-names= audit-log-maxage=1 tls-min-version=VersionTLS10 "+
			"authorization-mode=Node,RBAC,ABAC authorization-policy-file=/etc/kubernetes/extra/abac.jsonl",
		"extra-files=@"+h.File(t, "files.yaml", "{tokens.csv: '"+secret+",alice,1001', abac.jsonl: '# No rules.'}"),
		"scheduler-extra-args=authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics",
		"controller-manager-extra-args=bind-address=0.0.0.0",
		"disable-admission-plugins=CertificateSubjectRestriction",
		"audit-policy={apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: RequestResponse, resources: [{resources: [secrets]}]}]}")
	configure(t, m, "worker", "kubelet-extra-args=provider-id="+secret+" pod-max-pids=-1",
		"kubelet-extra-config={authentication: {anonymous: {enabled: true}}, authorization: {mode: AlwaysAllow}, readOnlyPort: 10255, allowedUnsafeSysctls: [kernel.msg*]}")
	failsOnly(t, m, "api-authorization", "api-removals", "api-tokens", "api-peers", "audit-retention", "tls-versions", "tls-ciphers", "controllers-anonymous", "open-ports", "api-admission", "audit-content",
		"kubelet-anonymous", "kubelet-authorization", "unsafe-sysctls", "pod-processes",
	).shows(t,
		"fault master/0: kube-apiserver on port 6443 agreed to TLS 1.1",
		"fault master/0: kube-controller-manager offers port 10257 to the network",
		"fault worker/0: kubelet offers port 10255 to the network without TLS",
		"fault worker/0: kubelet on port 10250 answers an anonymous GET /pods with 200",
		"ok    master/0: kubelet on port 10250 answers an anonymous GET /pods with 401",
	)
}
