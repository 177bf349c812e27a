package security

import (
	"coven/shared/catalog"
	"coven/shared/inspect"
)

// Check is one thing that must hold.
type Check struct {
	Name string
	// Rule says what holds if it passes.
	Rule string
	// Fix says what to do if it does not.
	Fix string
	// OnlyCIS marks a check that fails only under the profile cis. Under any other it gives advice.
	OnlyCIS bool

	judge judge
}

const (
	needProfile = "Set the masters' option " + catalog.OptProfile + " to default or cis"
	needCIS     = "Set the masters' option " + catalog.OptProfile + " to cis"

	inAPIArgs = " out of " + catalog.OptAPIArgs + "."
	inKubelet = " out of " + catalog.OptKubeletConfig + " and " + catalog.OptKubeletArgs + "."
	inOptions = " out of that program's extra arguments or configuration."
)

// Checks lists them all, in the order of a report.
var Checks = []Check{
	{
		Name: "nodes-read", Rule: "Every node could be read", judge: everyNodeRead,
		Fix: "Bring the node back, or remove it. If its agent is too old, refresh it. The kubelet must have enableDebuggingHandlers.",
	},

	// Who gets in.
	{
		Name: "api-anonymous", Rule: "The API server answers strangers only on its health probes", judge: onMasters(refusesStrangers(inspect.APIServer, unauthorized)),
		Fix: needProfile + ". Take anonymous-auth" + inAPIArgs + " Move any oidc- flags into an authentication-config file, and leave out its field anonymous.",
	},
	{
		Name: "api-authorization", Rule: "Nodes and users may do only what Node and RBAC rules allow", judge: onMasters(authorization),
		Fix: "Take AlwaysAllow and ABAC out of the authorizers that " + catalog.OptAPIArgs + " names, and keep Node and RBAC.",
	},
	{
		Name: "api-removals", Rule: "The API server refuses users and nodes that were removed", judge: onMasters(refusesRemoved),
		Fix: "Set the masters' option " + catalog.OptRefuseRemoved + " to true, and take every authorization- flag" + inAPIArgs,
	},
	{
		Name: "api-admission", Rule: "The admission plugins that guard the cluster are on", judge: onMasters(guardPlugins),
		Fix: "Take the plugin out of " + catalog.OptDisableAdmission + ", and its flag" + inAPIArgs,
	},
	{
		Name: "api-tokens", Rule: "The API server takes no token that cannot be withdrawn", judge: onMasters(revocableTokens),
		Fix: "Give those users certificates or OIDC, and take token-auth-file and service-account-lookup" + inAPIArgs,
	},
	{
		Name: "api-peers", Rule: "The API server verifies the kubelets, etcd and its front proxy", judge: onMasters(verifiesPeers),
		Fix: "Take requestheader-allowed-names" + inAPIArgs + " Coven sets the other flags; if one is missing, look for a static pod that was started by hand.",
	},
	{
		Name: "authorities", Rule: "Kubernetes, etcd and the front proxy each have their own authority", judge: onMasters(separateAuthorities),
		Fix: "Find what writes those files in /etc/kubernetes/pki. Coven makes three separate authorities.",
	},
	{
		Name: "etcd-clients", Rule: "etcd talks only to callers with a certificate", judge: onMasters(refusesStrangers(inspect.Etcd, noSession)),
		Fix: "Coven sets client-cert-auth and peer-client-cert-auth; look for an etcd that was started by hand, and for ports that " + catalog.OptEtcdArgs + " adds.",
	},
	{
		Name: "controllers-anonymous", Rule: "The controller manager and the scheduler keep their metrics from strangers", judge: onMasters(controllersRefuseStrangers),
		Fix: "Take authorization-always-allow-paths" + inOptions,
	},
	{
		Name: "controller-accounts", Rule: "Each controller acts under an account of its own", judge: onMasters(switchIs(inspect.ControllerManager, "use-service-account-credentials", false, true)),
		Fix: "Take use-service-account-credentials out of " + catalog.OptControllerManagerArgs + ".",
	},
	{
		Name: "kubelet-anonymous", Rule: "The kubelet answers no stranger", judge: onNodes(refusesStrangers(inspect.Kubelet, unauthorized)),
		Fix: "Take authentication.anonymous and anonymous-auth" + inKubelet,
	},
	{
		Name: "kubelet-authorization", Rule: "The kubelet asks the API server what a caller may do", judge: onNodes(kubeletAuthorization),
		Fix: "Take authorization.mode and authorization-mode" + inKubelet,
	},

	// What the network sees.
	{
		Name: "open-ports", Rule: "Other machines reach only the ports that they need, over TLS", judge: onNodes(openPorts),
		Fix: "Take readOnlyPort, bind-address, listen-metrics-urls or metricsBindAddress" + inOptions + " Scrape metrics through " + catalog.OptMetricsReaders + ".",
	},
	{
		Name: "tls-versions", Rule: "No port agrees to TLS before 1.2", judge: onNodes(tlsVersions),
		Fix: "Take tls-min-version or tlsMinVersion" + inOptions,
	},
	{
		Name: "tls-ciphers", Rule: "Every cipher has forward secrecy and authenticated encryption", judge: onNodes(tlsCiphers),
		Fix: needProfile + ". Take your own list of cipher suites" + inOptions,
	},
	{
		Name: "certificates", Rule: "The API server, etcd and the kubelet present certificates that have not expired", judge: validCertificates,
		Fix: "Coven renews them by itself; see in the status what holds up the node or its turn, and check the machine's clock.",
	},
	{
		Name: "profiling", Rule: "No program offers its profiler", judge: onNodes(noProfiling),
		Fix: needProfile + ". Take the setting that the evidence names" + inOptions,
	},

	// What is recorded and stored.
	{
		Name: "audit-log", Rule: "Requests to the API are recorded", judge: onMasters(auditLog),
		Fix: needProfile + ". If you set " + catalog.OptAuditPolicy + ", end it with a rule at the level Metadata.",
	},
	{
		Name: "audit-content", Rule: "The audit log never holds a Secret or a token", judge: onMasters(auditContent),
		Fix: "Begin " + catalog.OptAuditPolicy + " with a rule at the level Metadata for secrets, serviceaccounts/token and tokenreviews. Then replace what the log has seen.",
	},
	{
		Name: "audit-retention", Rule: "The audit log has room for 30 days and a gigabyte", judge: onMasters(auditRetention),
		Fix: needProfile + ". Take audit-log-maxage, audit-log-maxbackup and audit-log-maxsize" + inAPIArgs,
	},
	{
		Name: "secrets-encrypted", Rule: "Every Secret in etcd is encrypted", judge: onMasters(secretsEncrypted),
		Fix: "Find what wrote to etcd past the API server, delete those keys with etcdctl, and make the Secrets again with new values.",
	},

	// Files.
	{
		Name: "key-files", Rule: "Only root can read keys and tokens", judge: onNodes(private(inspect.Credential)),
		Fix: "On the node, delete the file if it is a stray copy, or run: chown root:root FILE && chmod go= FILE. Replace a key that others may have read.",
	},
	{
		Name: "config-files", Rule: "Only root can read the node's configuration and its static pods", judge: onNodes(private(inspect.NodeConfig)),
		Fix: "On the node, run: chown root:root FILE && chmod go= FILE",
	},
	{
		Name: "data-files", Rule: "Only root can read etcd's data and the audit log", judge: onMasters(private(inspect.EtcdData, inspect.AuditLog)),
		Fix: "On the master, run: chown root:root FILE && chmod go= FILE",
	},
	{
		Name: "file-writers", Rule: "Only root can change the programs, their files and the folders above them", judge: onNodes(rootWrites(inspect.Setting)),
		Fix: "On the node, run: chown root:root FILE && chmod go-w FILE",
	},
	{
		Name: "runtime-socket", Rule: "Only root can call the container runtime", judge: onNodes(rootWrites(inspect.RuntimeSocket)),
		Fix: "On the node, run: chown root:root FILE && chmod 660 FILE. A runtime of your own sets the socket's group in its configuration.",
	},

	// What pods can do to a node.
	{
		Name: "pod-security-warns", Rule: "A privileged pod in a new namespace draws a warning or a refusal", judge: onMasters(podSecurityWarns),
		Fix: needProfile + ". If you have your own admission-control-config-file, leave PodSecurity out of it, or have that warn at baseline.",
	},
	{
		Name: "pod-processes", Rule: "A pod cannot use up a node's process IDs", judge: onNodes(podProcesses),
		Fix: needProfile + ". Take podPidsLimit and pod-max-pids" + inKubelet,
	},
	{
		Name: "reserved-resources", Rule: "Pods leave processor time and memory for the system", judge: onNodes(reservedResources),
		Fix: needProfile + ". If you set systemReserved or kubeReserved in " + catalog.OptKubeletConfig + ", give both cpu and memory.",
	},
	{
		Name: "unsafe-sysctls", Rule: "Pods may set only the kernel settings that are isolated", judge: onNodes(unsafeSysctls),
		Fix: "Take allowedUnsafeSysctls and allowed-unsafe-sysctls" + inKubelet,
	},
	{
		Name: "graceful-shutdown", Rule: "The kubelet is set to stop pods in order when its machine shuts down", judge: onNodes(gracefulShutdown),
		Fix: needProfile + ". Take shutdownGracePeriod" + inKubelet,
	},
	{
		Name: "ended-pods", Rule: "Pods that have ended are deleted before they pile up", judge: onMasters(endedPods),
		Fix: needProfile + ". Take terminated-pod-gc-threshold out of " + catalog.OptControllerManagerArgs + ".",
	},

	// Who may do what.
	{
		Name: "rbac-anonymous", Rule: "No role is given to strangers", judge: forbid(isAnonymous, beyondPublic, "none gives them more than the public paths"),
		Fix: "Delete the binding, or take that subject out of it.",
	},
	{
		Name: "rbac-everyone", Rule: "Having a credential is not enough to write, or to read Secrets", judge: forbid(isEveryone, isPowerful, "none gives that to all users or all service accounts"),
		Fix: "Bind the role to the users or accounts that need it, and take the group out of the binding.",
	},
	{
		Name: "rbac-default-accounts", Rule: "A pod that names no service account gets no rights", judge: forbid(isDefaultAccount, anyRule, "none reaches an account named default"),
		Fix: "Give the workload a service account of its own, and bind the role to that alone.",
	},
	{
		Name: "rbac-admin-accounts", Rule: "No service account may do everything", judge: forbid(isAccount, isUnlimited, "none makes a service account the cluster's administrator"),
		Fix: "Bind the account to a role that lists what the workload needs.",
	},
	{
		Name: "legacy-tokens", Rule: "No service account has a token that lasts for ever", judge: onCluster(noLegacyTokens),
		Fix: "Delete the Secret, and get tokens that expire with: kubectl create token ACCOUNT",
	},

	// What the profile cis adds.
	{
		Name: "pod-security-enforced", Rule: "A privileged pod in a new namespace is refused", OnlyCIS: true, judge: podSecurityEnforced,
		Fix: needCIS + ". First label the namespaces that need privileged pods with " + privilegedLabel + ".",
	},
	{
		Name: "seccomp-default", Rule: "A pod that names no seccomp profile gets the runtime's", OnlyCIS: true, judge: onNodes(seccompDefault),
		Fix: needCIS + ". Take seccompDefault and seccomp-default" + inKubelet,
	},
	{
		Name: "token-lifetime", Rule: "A pod's token ends when it says that it does", OnlyCIS: true, judge: onMasters(switchIs(inspect.APIServer, "service-account-extend-token-expiration", true, false)),
		Fix: needCIS + ". Take service-account-extend-token-expiration" + inAPIArgs,
	},
	{
		Name: "event-floods", Rule: "A flood of Events cannot fill etcd", OnlyCIS: true, judge: onMasters(pluginEnabled("EventRateLimit")),
		Fix: needCIS + ". Take EventRateLimit out of " + catalog.OptDisableAdmission + ".",
	},
	{
		Name: "external-ips", Rule: "A Service cannot take over the traffic to any address that it names", OnlyCIS: true, judge: onMasters(pluginEnabled("DenyServiceExternalIPs")),
		Fix: needCIS + ". Take DenyServiceExternalIPs out of " + catalog.OptDisableAdmission + ".",
	},
}
