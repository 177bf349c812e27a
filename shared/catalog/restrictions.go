package catalog

import (
	"path"
	"slices"
)

// restriction names flags, or fields of a configuration, that an operator may not set.
// All others go to the program unchecked. If it rejects one, the rollout fails and goes back.
type restriction struct {
	// names are patterns for path.Match. A field's name is its path, with dots.
	names []string
	// why is "CAUSE; FIX".
	why string
	// allows is true of the values that do no harm. It may be nil.
	allows func(value string) bool
}

func restrict(why string, names ...string) restriction { return restriction{names: names, why: why} }

func (c restriction) but(allows func(value string) bool) restriction {
	c.allows = allows
	return c
}

func (c restriction) covers(name string) bool {
	return slices.ContainsFunc(c.names, func(pattern string) bool {
		// The patterns are well formed, which is all that Match can object to.
		match, _ := path.Match(pattern, name)
		return match
	})
}

func oneOf(values ...string) func(string) bool {
	return func(value string) bool { return slices.Contains(values, value) }
}

// keepsGuardPlugins reports whether a list of plugins to disable leaves out those that Coven relies on.
func keepsGuardPlugins(list string) bool {
	return !slices.ContainsFunc(items(list), oneOf("NodeRestriction", "ValidatingAdmissionPolicy"))
}

const (
	whyCredentials = "Coven makes and renews the certificates, keys and kubeconfigs; remove it"
	whyRanges      = "the cluster's ranges are set by " + OptPodCIDR + " and " + OptServiceCIDR + "; remove it"
	whyAddress     = "Coven and the other units reach the program at the address and port that it has; remove it"
	whyIdentity    = "a node's name and address are part of its unit's grant; remove it"
	whyLayout      = "Coven sets up the node's folders, runtime and cgroups to fit one another; remove it"
	whyDomain      = "the domain is fixed when the cluster is founded, by " + OptDNSDomain + "; remove it"
	whyTaints      = "the masters keep the node's taints; set " + OptTaints
	whyGuards      = "NodeRestriction and ValidatingAdmissionPolicy confine the kubelets and shut out removed units; leave them on"
	whyProxyMode   = "the mode has an option of its own; set " + OptProxyMode + " to nftables or iptables"
)

// onLoopback lets a program listen wherever the agent's probe still finds it.
var onLoopback = restrict("the agent probes the program on 127.0.0.1; give that or 0.0.0.0", "bind-address").but(oneOf("127.0.0.1", "0.0.0.0", "::"))

var controllerFlags = []restriction{
	onLoopback,
	restrict(whyAddress, "secure-port", "master"),
	restrict(whyCredentials, "kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig", "client-ca-file", "requestheader-client-ca-file"),
	restrict("several masters would act at once; remove it", "leader-elect").but(oneOf("true")),
}

// restrictedFlags holds the restrictions of each option that takes extra arguments.
var restrictedFlags = map[string][]restriction{
	OptAPIArgs: {
		restrict(whyAddress, "advertise-address", "secure-port"),
		restrict(whyAddress, "bind-address").but(oneOf("0.0.0.0", "::")),
		restrict(whyRanges, "service-cluster-ip-range"),
		restrict(whyCredentials, "client-ca-file", "tls-cert-file", "tls-private-key-file", "kubelet-client-*", "kubelet-certificate-authority", "proxy-client-*",
			"requestheader-client-ca-file", "service-account-key-file", "service-account-signing-*", "etcd-cafile", "etcd-certfile", "etcd-keyfile"),
		restrict("the cluster's data is where it was founded; remove it", "etcd-servers", "etcd-servers-overrides", "etcd-prefix", "storage-backend"),
		restrict("Secrets are encrypted with the key that the masters keep and rotate; remove it", "encryption-provider-config*"),
		restrict("Coven installs that file; set "+OptAuditPolicy, "audit-policy-file"),
		restrict("Coven installs that file; set "+OptAuditWebhook, "audit-webhook-config-file"),
		restrict("only "+AuditLog+" outlives the API server's container; remove it, or give - for the container's output", "audit-log-path").but(oneOf("-", AuditLog)),
		restrict("the health probes are anonymous; remove it, since the option "+OptProfile+" limits anonymous requests to them", "anonymous-auth").but(oneOf("true")),
		restrict("the kubelets and Coven's access rules need Node and RBAC; list both", "authorization-mode").but(func(modes string) bool {
			return slices.Contains(items(modes), "Node") && slices.Contains(items(modes), "RBAC")
		}),
		restrict("kube-proxy is privileged; remove it, and limit other pods with Pod Security admission", "allow-privileged").but(oneOf("true")),
		restrict("nodes join by their grants, not by tokens; remove it", "enable-bootstrap-token-auth").but(oneOf("false")),
		restrict(whyGuards, "disable-admission-plugins").but(keepsGuardPlugins),
	},
	OptControllerManagerArgs: append([]restriction{
		restrict(whyRanges, "cluster-cidr", "service-cluster-ip-range"),
		restrict("a node's subnet is part of its unit's grant; remove it, and set the size with the option "+OptNodeMaskSize, "allocate-node-cidrs", "node-cidr-mask-size*"),
		restrict(whyCredentials, "root-ca-file", "service-account-private-key-file", "cluster-signing-cert-file", "cluster-signing-key-file"),
	}, controllerFlags...),
	OptSchedulerArgs: controllerFlags,
	OptEtcdArgs: {
		restrict("etcd's data stays where the cluster was founded; remove it, and mount a disk at /var/lib/etcd before you add the unit", "data-dir", "wal-dir"),
		restrict("Coven manages etcd's members; remove it", "name", "initial-cluster*", "discovery*", "force-new-cluster", "strict-reconfig-check", "max-learners"),
		restrict(whyAddress, "listen-client-*", "listen-peer-urls", "advertise-client-urls", "initial-advertise-peer-urls"),
		restrict(whyCredentials, "cert-file", "key-file", "trusted-ca-file", "client-cert-*", "client-key-file", "auto-tls",
			"peer-cert-*", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-*", "peer-client-key-file", "peer-auto-tls"),
		restrict("Kubernetes' own objects would not fit; give at least 8388608, or set "+OptEtcdQuota, "quota-backend-bytes").but(quotaFitsKubernetes),
		restrict("etcd would then ignore all its flags; give the settings as flags", "config-file"),
	},
	OptKubeletArgs: {
		restrict("Coven writes the kubelet's configuration; set "+OptKubeletConfig, "config", "config-dir"),
		restrict(whyCredentials, "kubeconfig", "bootstrap-kubeconfig", "cert-dir", "client-ca-file", "tls-cert-file", "tls-private-key-file", "rotate-*certificates"),
		restrict(whyIdentity, "hostname-override", "node-ip", "register-node"),
		restrict(whyAddress, "port", "healthz-port", "healthz-bind-address"),
		restrict(whyLayout, "root-dir", "pod-manifest-path", "container-runtime-endpoint", "cgroup-driver", "cgroup-root", "cgroups-per-qos"),
		restrict(whyRanges, "pod-cidr"),
		restrict(whyDomain, "cluster-domain"),
		restrict(whyTaints, "register-with-taints"),
		restrict("a change of it needs a drain; set its field in "+OptKubeletConfig+", where Coven sees to that",
			"cpu-manager-policy*", "memory-manager-policy", "topology-manager-*", "reserved-cpus", "reserved-memory"),
	},
	OptProxyArgs: {
		restrict(whyCredentials, "kubeconfig", "master"),
		restrict(whyIdentity, "hostname-override"),
		restrict(whyRanges, "cluster-cidr"),
		restrict(whyProxyMode, "proxy-mode").but(oneOf("nftables")),
		restrict("kube-proxy would end at once; remove it", "cleanup", "init-only", "write-config-to"),
		restrict("kube-proxy reads that from its configuration file, and ignores the flag; set its field in "+OptProxyConfig,
			"config", "config-sync-period", "feature-gates", "kube-api-*", "bind-address*", "healthz-*", "metrics-*", "profiling", "show-hidden-metrics-for-version",
			"iptables-*", "ipvs-*", "masquerade-all", "detect-local-mode", "pod-bridge-interface", "pod-interface-name-prefix", "nodeport-addresses", "oom-score-adj", "conntrack-*"),
	},
}

var restrictedKubeletFields = []restriction{
	restrict(whyCredentials, "tlsCertFile", "tlsPrivateKeyFile", "authentication.x509", "authentication.x509.*"),
	restrict(whyCredentials, "rotateCertificates", "serverTLSBootstrap").but(oneOf("false")),
	restrict(whyIdentity, "registerNode"),
	restrict(whyAddress, "port", "healthzPort", "healthzBindAddress"),
	restrict(whyLayout, "staticPodPath", "podLogsDir", "containerRuntimeEndpoint", "cgroupRoot", "cgroupsPerQOS"),
	restrict(whyLayout, "cgroupDriver").but(oneOf("systemd")),
	restrict(whyRanges, "podCIDR"),
	restrict(whyDomain, "clusterDomain"),
	restrict(whyTaints, "registerWithTaints"),
}

var restrictedProxyFields = []restriction{
	restrict(whyCredentials, "clientConnection.kubeconfig"),
	restrict(whyIdentity, "hostnameOverride"),
	restrict(whyRanges, "clusterCIDR"),
	restrict(whyAddress, "healthzBindAddress"),
	restrict(whyProxyMode, "mode").but(oneOf("nftables")),
}
