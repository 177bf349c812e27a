package catalog

import (
	"slices"

	"coven/templates/addon"
)

// The names of the options that tune Kubernetes and its nodes. They are Charmed
// Kubernetes' where that has the option, underscores and all.
const (
	OptAPIArgs               = "api-extra-args"
	OptControllerManagerArgs = "controller-manager-extra-args"
	OptSchedulerArgs         = "scheduler-extra-args"
	OptEtcdArgs              = "etcd-extra-args"
	OptKubeletArgs           = "kubelet-extra-args"
	OptKubeletConfig         = "kubelet-extra-config"
	OptProxyArgs             = "proxy-extra-args"
	OptProxyConfig           = "proxy-extra-config"
	OptFeatureGates          = "feature-gates"
	OptRuntimeConfig         = "runtime-config"
	OptEnableAdmission       = "enable-admission-plugins"
	OptDisableAdmission      = "disable-admission-plugins"
	OptAuditPolicy           = "audit-policy"
	OptAuditWebhook          = "audit-webhook-config"
	OptExtraFiles            = "extra-files"
	OptAddonPatches          = "addon-patches"
	OptSysctl                = "sysctl"
	OptRegistries            = "custom_registries"
	OptHTTPProxy             = "http_proxy"
	OptHTTPSProxy            = "https_proxy"
	OptNoProxy               = "no_proxy"
)

const (
	// ExtraFilesDir is where the control plane's programs find the extra files.
	ExtraFilesDir = "/etc/kubernetes/extra"
	// AuditLog is the API server's audit log, on each master.
	AuditLog = "/var/log/kubernetes/audit/audit.log"
)

// clusterOptions are the master's, and hold for the whole cluster.
var clusterOptions = slices.Concat(componentOptions, addonOptions(), pullOptions)

var componentOptions = []Option{
	profile,
	extraFlags(OptAPIArgs, "the API server", func(s *Settings, v []Flag) { s.APIArgs = v }),
	extraFlags(OptControllerManagerArgs, "the controller manager", func(s *Settings, v []Flag) { s.ControllerManagerArgs = v }),
	extraFlags(OptSchedulerArgs, "the scheduler", func(s *Settings, v []Flag) { s.SchedulerArgs = v }),
	extraFlags(OptEtcdArgs, "etcd", func(s *Settings, v []Flag) { s.EtcdArgs = v }),
	extraFlags(OptProxyArgs, "kube-proxy on every node", func(s *Settings, v []Flag) { s.ProxyArgs = v }),
	{
		Name:        OptProxyConfig,
		Description: "YAML mapping to merge into the KubeProxyConfiguration of every node.",
		parse:       into(ParseProxyConfig, func(s *Settings, v Mapping) { s.ProxyConfig = v }),
	},
	{
		Name:        OptFeatureGates,
		Description: "Feature gates for every Kubernetes component, as NAME=true or NAME=false separated by commas or spaces.",
		parse:       into(ParseFeatureGates, func(s *Settings, v Switches) { s.FeatureGates = v }),
	},
	{
		Name:        OptRuntimeConfig,
		Description: "APIs to turn on or off, as GROUP/VERSION=true or GROUP/VERSION=false separated by commas or spaces.",
		parse:       into(ParseRuntimeConfig, func(s *Settings, v Switches) { s.RuntimeConfig = v }),
	},
	{
		Name:        OptEnableAdmission,
		Description: "Admission plugins to run besides Kubernetes' defaults and NodeRestriction, separated by commas or spaces.",
		parse:       into(ParsePlugins, func(s *Settings, v []string) { s.EnableAdmission = v }),
	},
	{
		Name:        OptDisableAdmission,
		Description: "Default admission plugins to turn off, separated by commas or spaces.",
		parse:       into(parseDisabledPlugins, func(s *Settings, v []string) { s.DisableAdmission = v }),
	},
	{
		Name:        OptAuditPolicy,
		Description: "Audit policy, in YAML, in place of the profile's. With either, each master keeps a rotated log in " + AuditLog + ".",
		parse:       into(parseAuditPolicy, func(s *Settings, v string) { s.AuditPolicy = v }),
	},
	{
		Name:        OptAuditWebhook,
		Description: "Kubeconfig of a webhook that gets the audit events too.",
		parse:       secret(parseKubeconfig),
		Secret:      true,
	},
	{
		Name:        OptExtraFiles,
		Description: "YAML mapping of file names to contents. Extra arguments of the API server, the controller manager and the scheduler can name each as " + ExtraFilesDir + "/NAME.",
		parse:       secret(ParseFiles),
		Secret:      true,
	},
	{
		Name:        OptAddonPatches,
		Description: "Patches to the add-ons, as YAML documents with kind, name and merge.",
		parse:       into(ParsePatches, func(s *Settings, v []addon.Patch) { s.AddonPatches = v }),
	},
}

var pullOptions = []Option{
	{
		Name: OptRegistries,
		Description: "Registries and mirrors for every node, as a JSON or YAML list. Each has a url, and may have host (the registry " +
			"that it mirrors), username, password, ca_file, cert_file, key_file, insecure_skip_verify and override_path.",
		parse:    secret(ParseRegistries),
		Secret:   true,
		ForNodes: true,
	},
	proxyURL(OptHTTPProxy, "HTTP"),
	proxyURL(OptHTTPSProxy, "HTTPS"),
	{
		Name:        OptNoProxy,
		Description: "Hosts, domains and ranges to pull from without the proxy, separated by commas or spaces. The cluster's own are always among them.",
		parse:       into(ParseNoProxy, func(s *Settings, v []string) { s.NoProxy = v }),
	},
}

// nodeOptions hold for the nodes of one application.
var nodeOptions = []Option{
	criSocket,
	extraRuntimes,
	extraFlags(OptKubeletArgs, "the kubelet", func(s *Settings, v []Flag) { s.KubeletArgs = v }),
	{
		Name:        OptKubeletConfig,
		Description: "YAML mapping to merge into the KubeletConfiguration, like {maxPods: 200}.",
		parse:       into(ParseKubeletConfig, func(s *Settings, v Mapping) { s.KubeletConfig = v }),
	},
	{
		Name:        OptSysctl,
		Description: "YAML mapping of kernel settings, like {net.core.somaxconn: 8192}.",
		parse:       into(ParseSysctls, func(s *Settings, v map[string]string) { s.Sysctls = v }),
	},
}

func extraFlags(name, program string, store func(*Settings, []Flag)) Option {
	return Option{
		Name:        name,
		Description: "More flags for " + program + ", as FLAG=VALUE separated by spaces.",
		parse:       into(func(text string) ([]Flag, error) { return parseAllowedFlags(text, restrictedFlags[name]) }, store),
	}
}

func proxyURL(name, scheme string) Option {
	return Option{
		Name:        name,
		Description: "URL of the proxy through which every node pulls images over " + scheme + ". It may hold a password.",
		parse:       secret(ParseProxyURL),
		Secret:      true,
		ForNodes:    true,
	}
}
