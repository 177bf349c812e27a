package node

import (
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// podProcesses is the most processes and threads in one pod. A machine with 2 GiB has room for about twice as many.
const podProcesses = 8192

// kubeletDefaults are the fields of the kubelet's configuration that a profile sets.
type kubeletDefaults struct {
	EnableProfilingHandler          bool       `json:"enableProfilingHandler"`
	EnableDebugFlagsHandler         bool       `json:"enableDebugFlagsHandler"`
	TLSMinVersion                   string     `json:"tlsMinVersion"`
	TLSCipherSuites                 []string   `json:"tlsCipherSuites,omitempty"`
	PodPidsLimit                    int        `json:"podPidsLimit"`
	SystemReserved                  *resources `json:"systemReserved,omitempty"`
	ShutdownGracePeriod             string     `json:"shutdownGracePeriod,omitempty"`
	ShutdownGracePeriodCriticalPods string     `json:"shutdownGracePeriodCriticalPods,omitempty"`
	SeccompDefault                  bool       `json:"seccompDefault,omitempty"`
}

// kubeletDefaultsFor leaves out each default that would clash with one of the operator's settings.
func kubeletDefaultsFor(o spec.Kubelet, size Size) kubeletDefaults {
	d := kubeletDefaults{TLSMinVersion: catalog.MinTLSVersion, PodPidsLimit: podProcesses, SeccompDefault: o.Profile == catalog.CISProfile}
	// Older versions have none of these suites, and TLS 1.3 has its own.
	otherVersion := o.Config["tlsMinVersion"] != nil && string(o.Config["tlsMinVersion"]) != `"`+catalog.MinTLSVersion+`"` ||
		slices.ContainsFunc(o.Flags, func(f catalog.Flag) bool { return f.Name == "tls-min-version" && f.Value != catalog.MinTLSVersion })
	if !otherVersion {
		d.TLSCipherSuites = catalog.CipherSuites()
	}
	// The kubelet adds all reservations up, and its memory manager needs their sum to be the operator's figure.
	if !sets(o, "systemReserved", "kubeReserved", "reservedSystemCPUs", "reservedMemory", "system-reserved", "kube-reserved") {
		d.SystemReserved = new(size.reserved())
	}
	// Ubuntu's unattended-upgrades limits logind's delay to 30 seconds, in a file that wins over the kubelet's.
	if !setsShutdownGrace(o) && betaGateOn(o, "GracefulNodeShutdown") {
		d.ShutdownGracePeriod, d.ShutdownGracePeriodCriticalPods = "30s", "10s"
	}
	return d
}

func setsShutdownGrace(o spec.Kubelet) bool {
	return sets(o, "shutdownGracePeriod", "shutdownGracePeriodByPodPriority")
}

// sets reports whether the operator gives one of the kubelet's fields or flags.
func sets(o spec.Kubelet, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return o.Config[name] != nil || slices.ContainsFunc(o.Flags, func(f catalog.Flag) bool { return f.Name == name })
	})
}
