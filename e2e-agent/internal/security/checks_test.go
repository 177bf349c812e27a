package security

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/inspect"
)

const (
	api     = inspect.APIServer
	manager = inspect.ControllerManager
)

func onMaster(changes ...func(*Node)) func(*Cluster) {
	return func(c *Cluster) {
		for _, change := range changes {
			change(&c.Nodes[0])
		}
	}
}

func onWorker(change func(*Node)) func(*Cluster) { return func(c *Cluster) { change(&c.Nodes[1]) } }

func binds(namespace, subject, rule string) func(*Cluster) {
	return func(c *Cluster) { c.Grants = append(c.Grants, grant(namespace, subject, rule)) }
}

// faults are changes to a sound cluster. Each makes exactly the checks in fails fail, and the first of those gives the evidence.
var faults = []struct {
	fails    string
	change   func(*Cluster)
	evidence string
}{
	{"nodes-read", onWorker(func(n *Node) { n.Problems = []string{"kubelet does not run"} }), "worker/0: kubelet does not run"},
	{"api-anonymous", onMaster(answers(api, 200)), "master/0: kube-apiserver on port 6443 answers an anonymous GET /version with 200"},
	{"api-anonymous", onMaster(answers(api, 403)), "with 403"},
	{"api-authorization api-removals", onMaster(modes("Node,RBAC,AlwaysAllow")), "lists Node, RBAC, AlwaysAllow"},
	{"api-authorization", onMaster(authorizers("coven-removed", "RBAC")), "config.json lists Webhook, RBAC"},
	{"api-authorization", onMaster(authorizers("coven-removed", "Node", "RBAC", "ABAC")), "ABAC"},
	{"api-authorization api-removals", onMaster(modes("")), "allows everything"},
	{"api-removals", onMaster(modes("Node,RBAC")), "without --authorization-config"},
	{"api-removals", onMaster(authorizers("RBAC", "coven-removed", "Node")), "the first authorizer is rbac"},
	{"api-admission", onMaster(with(api, "--enable-admission-plugins=EventRateLimit,DenyServiceExternalIPs")), "lacks NodeRestriction"},
	{"api-admission", onMaster(with(api, "--disable-admission-plugins=DefaultStorageClass,ServiceAccount")), "has ServiceAccount"},
	{"api-tokens", onMaster(with(api, "--token-auth-file=/etc/kubernetes/extra/tokens.csv")), "tokens.csv"},
	{"api-tokens", onMaster(with(api, "--enable-bootstrap-token-auth")), "--enable-bootstrap-token-auth=true"},
	{"api-tokens", onMaster(with(api, "--service_account_lookup=0")), "--service-account-lookup=0"},
	{"api-peers", onMaster(lacking(api, "kubelet-certificate-authority")), "without --kubelet-certificate-authority"},
	{"api-peers", onMaster(with(api, "--requestheader-allowed-names=")), "without --requestheader-allowed-names"},
	{"authorities", onMaster(func(n *Node) { n.Processes[api].Authorities[2].Keys = []string{"cc", "aa"} }), "--client-ca-file and --etcd-cafile trust the same key"},
	{"authorities", onMaster(func(n *Node) { n.Processes[api].Authorities[1].Keys = nil }), "has no certificate"},
	{"etcd-clients", onMaster(answers(inspect.Etcd, 200)), "etcd on port 2379 answers an anonymous GET /version with 200"},
	{"controllers-anonymous", onMaster(answers(inspect.Scheduler, 200)), "kube-scheduler on port 10259"},
	{"controller-accounts", onMaster(lacking(manager, "use-service-account-credentials")), "false by default"},
	{"kubelet-anonymous", onWorker(answers(inspect.Kubelet, 200)), "worker/0: kubelet on port 10250"},
	{"kubelet-authorization", onWorker(kubelet("authorization: {mode: AlwaysAllow}")), "AlwaysAllow"},
	{"open-ports", onWorker(listens(inspect.Kubelet, plainPort("[::]:10255"))), "port 10255 to the network without TLS"},
	{"open-ports", onMaster(listens(manager, tlsPort("0.0.0.0:10257", "/metrics", 403))), "kube-controller-manager offers port 10257"},
	{"open-ports", onWorker(configured(inspect.KubeProxy, "metricsBindAddress: 0.0.0.0")), "without TLS at 0.0.0.0"},
	{"tls-versions", onMaster(firstPort(api, func(p *inspect.Port) { p.TLS.OldVersion = "TLS 1.1" })), "kube-apiserver on port 6443 agreed to TLS 1.1"},
	{"tls-ciphers", onWorker(firstPort(inspect.Kubelet, func(p *inspect.Port) { p.TLS.WeakCipher = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA" })), "CBC_SHA"},
	{"certificates", onWorker(firstPort(inspect.Kubelet, func(p *inspect.Port) { p.TLS.NotAfter = now.AddDate(0, 0, -1) })), "ends on 2030-01-01"},
	{"profiling", onMaster(lacking(api, "profiling")), "kube-apiserver runs without --profiling, which is true by default"},
	{"profiling", onMaster(configured(inspect.Scheduler, "{}")), "kube-scheduler has enableProfiling: true"},
	{"profiling", onMaster(with(inspect.Etcd, "-enable-pprof")), "--enable-pprof=true"},
	{"profiling", onMaster(with(inspect.Etcd, "--log-level debug")), "turns on its profiler"},
	{"profiling", onWorker(kubelet("enableProfilingHandler: true")), "enableProfilingHandler: true"},
	{"profiling", onWorker(configured(inspect.KubeProxy, "enableProfiling: true")), "kube-proxy has enableProfiling: true"},
	{"audit-log audit-retention", onMaster(lacking(api, "audit-policy-file"), lacking(api, "audit-log-path")), "without --audit-policy-file"},
	{"audit-log", onMaster(audits("[{level: None}]")), "the level None"},
	{"audit-log", onMaster(file(auditPath, func(f *inspect.File) { f.Empty = true })), "no event has reached"},
	{"audit-content", onMaster(audits("[{level: RequestResponse, resources: [{resources: [secrets]}]}]")), "rule 1 of the audit policy records secrets"},
	{"audit-content", onMaster(audits("[{level: Metadata, resources: [{resources: [secrets]}]}, {level: Request}]")), "rule 2 of the audit policy records serviceaccounts/token"},
	{"audit-content", onMaster(audits("[{level: Metadata, verbs: [get]}, {level: Request, resources: [{group: ''}]}]")), "records secrets"},
	{"audit-retention", onMaster(with(api, "--audit-log-maxage=7")), "--audit-log-maxage=7"},
	{"audit-retention", onMaster(with(api, "--audit-log-maxbackup=1")), "--audit-log-maxbackup=1"},
	{"secrets-encrypted", onMaster(func(n *Node) { n.Secrets = append(n.Secrets, inspect.StoredSecrets{Count: 2}) }), "2 Secrets in plain text"},
	{"secrets-encrypted", onMaster(func(n *Node) { n.Secrets = nil }), "does not show the Secret"},
	{"key-files", onWorker(chmod("/etc/kubernetes/kubelet.conf", 0o640)), "kubelet.conf has mode 0640 and owner 0:0"},
	{"key-files", onWorker(chown("/etc/kubernetes/kubelet.conf", 1000, 0)), "owner 1000:0"},
	{"config-files", onWorker(chmod("/var/lib/kubelet/config.yaml", 0o644)), "config.yaml has mode 0644"},
	{"data-files", onMaster(chmod("/var/lib/etcd", 0o755)), "/var/lib/etcd has mode 0755"},
	{"data-files", onMaster(chmod(auditPath, 0o644)), "audit.log has mode 0644"},
	{"file-writers", onWorker(chmod("/etc/kubernetes", 0o757)), "/etc/kubernetes has mode 0757"},
	{"file-writers", onWorker(chown("/etc/kubernetes", 1000, 1000)), "owner 1000:1000"},
	{"runtime-socket", onWorker(chown("/run/containerd/containerd.sock", 0, 998)), "mode 0660 and owner 0:998"},
	{"pod-security-warns pod-security-enforced", onMaster(func(n *Node) { n.PrivilegedPod = Admission{} }), "admitted with no warning"},
	{"pod-security-warns pod-security-enforced", onMaster(func(n *Node) { n.PrivilegedPod = Admission{Failure: "over quota"} }), "not by Pod Security: over quota"},
	{"pod-processes", onWorker(kubelet("podPidsLimit: -1")), "podPidsLimit: -1"},
	{"reserved-resources", onWorker(kubelet("systemReserved: {memory: '0'}")), "cpu: 70m and memory: 0"},
	{"unsafe-sysctls", onWorker(kubelet("allowedUnsafeSysctls: [net.*]")), "[net.*]"},
	{"graceful-shutdown", onWorker(kubelet("shutdownGracePeriod: 0s")), "of 0s"},
	{"ended-pods", onMaster(lacking(manager, "terminated-pod-gc-threshold")), "up to 12500"},
	{"ended-pods", onMaster(with(manager, "--terminated-pod-gc-threshold=0")), "keeps them all"},
	{"rbac-anonymous", binds("", "{kind: User, name: 'system:anonymous'}", "{nonResourceURLs: [/metrics], verbs: [get]}"), "ClusterRoleBinding b gives the role r to system:anonymous"},
	{"rbac-anonymous", binds("web", "{kind: Group, name: 'system:unauthenticated'}", "{apiGroups: [''], resources: [pods], verbs: [get]}"), "RoleBinding web/b"},
	{"rbac-everyone", binds("", "{kind: Group, name: 'system:authenticated'}", "{apiGroups: [''], resources: [nodes/proxy], verbs: [get]}"), "system:authenticated"},
	{"rbac-everyone", binds("web", "{kind: Group, name: 'system:serviceaccounts'}", "{apiGroups: [apps], resources: [deployments], verbs: [patch]}"), "system:serviceaccounts"},
	{"rbac-default-accounts", binds("web", "{kind: ServiceAccount, namespace: web, name: default}", everything), "system:serviceaccount:web:default"},
	{"rbac-default-accounts", binds("web", "{kind: Group, name: 'system:serviceaccounts:web'}", everything), "system:serviceaccounts:web"},
	{"rbac-admin-accounts", binds("", "{kind: ServiceAccount, namespace: ci, name: robot}", everything), "system:serviceaccount:ci:robot"},
	{"rbac-admin-accounts", binds("", "{kind: User, name: 'system:serviceaccount:ci:robot'}", everything), "system:serviceaccount:ci:robot"},
	{"legacy-tokens", func(c *Cluster) { c.LegacyTokens = []string{"ci/robot"} }, "Secret ci/robot"},
	{"legacy-tokens", func(c *Cluster) { c.SecretsErr = errors.New("cannot list the secrets") }, "cannot list"},
	{"pod-security-enforced", onMaster(func(n *Node) { n.PrivilegedPod = Admission{Warned: true} }), "admitted with a warning"},
	{"seccomp-default", onWorker(kubelet("seccompDefault: false")), "seccompDefault: false"},
	{"token-lifetime", onMaster(lacking(api, "service-account-extend-token-expiration")), "true by default"},
	{"event-floods", onMaster(with(api, "--enable-admission-plugins=NodeRestriction,DenyServiceExternalIPs")), "lacks EventRateLimit"},
	{"external-ips", onMaster(with(api, "--enable-admission-plugins=NodeRestriction,EventRateLimit")), "lacks DenyServiceExternalIPs"},
}

func TestEachFaultFailsItsCheckAndNoOther(t *testing.T) {
	shown := map[string]bool{}
	for _, fault := range faults {
		c, want := soundCluster(), strings.Fields(fault.fails)
		fault.change(&c)
		report := Judge(c, catalog.CISProfile)
		if got := report.Names(Failed); !slices.Equal(got, want) {
			t.Errorf("%q fails %v, want %v", fault.evidence, got, want)
			continue
		}
		first, _, _ := strings.Cut(report.Err().Error(), "\n")
		if !strings.Contains(first, fault.evidence) {
			t.Errorf("no %q in: %s", fault.evidence, first)
		}
		shown[want[0]] = true
	}
	for _, check := range Checks {
		if !shown[check.Name] {
			t.Errorf("no fault shows that %s can fail", check.Name)
		}
	}
}

func TestEveryCheckPassesOnSoundClusters(t *testing.T) {
	for name, change := range map[string]func(*Cluster){
		"as it is":             func(*Cluster) {},
		"a second webhook":     onMaster(authorizers("coven-removed", "coven-removed-nodes", "Node", "RBAC")),
		"keys in rotation":     onMaster(func(n *Node) { n.Processes[api].Authorities[0].Keys = []string{"aa", "dd"} }),
		"no kube-proxy":        onWorker(func(n *Node) { delete(n.Processes, inspect.KubeProxy) }),
		"a sticky folder":      onWorker(chmod("/etc/kubernetes", fs.ModeSticky|0o777)),
		"a scheduler's file":   onMaster(lacking(inspect.Scheduler, "profiling"), configured(inspect.Scheduler, "enableProfiling: false")),
		"events on the output": onMaster(with(api, "--audit-log-path=-"), func(n *Node) { n.Files = n.Files[:len(n.Files)-1] }),
		"bodies, but no Secret's": onMaster(audits(`[{level: Metadata, resources: [{resources: [secrets, '*/token']}, {group: authentication.k8s.io}]},
  {level: RequestResponse}]`)),
		"whole processors":           onWorker(kubelet("{reservedSystemCPUs: '0', systemReserved: {cpu: '0'}}")),
		"shutdown by priority":       onWorker(kubelet("{shutdownGracePeriod: 0s, shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 20}]}")),
		"a namespace's own admin":    binds("ci", "{kind: ServiceAccount, namespace: ci, name: robot}", everything),
		"a public discovery of keys": binds("", "{kind: Group, name: 'system:unauthenticated'}", "{nonResourceURLs: [/openid/v1/jwks], verbs: [get]}"),
	} {
		c := soundCluster()
		change(&c)
		if report := Judge(c, catalog.CISProfile); len(report.Names(Passed)) != len(Checks) || report.Err() != nil {
			t.Errorf("%s:\n%s", name, report.Brief())
		}
	}
}

func TestWhatOnlyCISAddsIsAdviceElsewhere(t *testing.T) {
	c := soundCluster()
	onWorker(kubelet("seccompDefault: false"))(&c)
	for _, profile := range []catalog.Profile{catalog.NoProfile, catalog.DefaultProfile} {
		report := Judge(c, profile)
		if advice := report.Names(Advice); report.Err() != nil || !slices.Equal(advice, []string{"seccomp-default"}) {
			t.Errorf("%s: advice %v, error %v", profile, advice, report.Err())
		}
	}
}

func TestNothingPassesOnNodesThatWereNotRead(t *testing.T) {
	c := soundCluster()
	c.Nodes[0].Problems = []string{"etcd does not run"}
	for _, nodes := range [][]Node{c.Nodes, nil} {
		c.Nodes = nodes
		report := Judge(c, catalog.CISProfile)
		want := []string{"rbac-anonymous", "rbac-everyone", "rbac-default-accounts", "rbac-admin-accounts", "legacy-tokens"}
		if got := report.Names(Passed); !slices.Equal(got, want) || report.Err() == nil {
			t.Errorf("with %d nodes these pass: %v", len(nodes), got)
		}
	}
}
