package controlplane

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/spec"
)

//go:embed audit-policy.yaml
var profileAuditPolicy []byte

// hardening gives the static pods the defaults of a profile. It runs before the operator's flags
// are added, which replace those of the same name. It leaves out any default that one of them would clash with.
type hardening struct {
	options spec.ControlPlane
	// webhook is the value of the option for the audit webhook.
	webhook string
	// files has the extra files by name. The operator's own configuration files gain the defaults that they lack.
	files                         map[string]string
	api, manager, scheduler, etcd podOptions
}

func (h hardening) apply() error {
	if !h.options.Profile.Hardens() {
		return nil
	}
	for _, pod := range []podOptions{h.api, h.manager, h.scheduler} {
		pod.set("profiling", "false")
		pod.set("tls-min-version", catalog.MinTLSVersion)
		// Older versions have none of these suites, and TLS 1.3 has its own.
		if version, given := h.flag(pod, "tls-min-version"); !given || version == catalog.MinTLSVersion {
			pod.set("tls-cipher-suites", strings.Join(catalog.CipherSuites(), ","))
		}
	}
	// All of etcd's clients are the cluster's own. It refuses a list of suites together with TLS 1.3.
	if !h.hasFlag(h.etcd, "cipher-suites") && !h.hasFlag(h.etcd, "tls-max-version") {
		h.etcd.set("tls-min-version", "TLS1.3")
	}
	h.manager.set("terminated-pod-gc-threshold", "1000")
	// With a configuration file, the scheduler ignores its flag for profiling.
	h.amend(h.scheduler, "config", func(config catalog.Mapping) { setDefault(config, "enableProfiling", false) })
	h.limitAnonymous()
	h.configureAdmission()
	if h.options.Profile == catalog.CISProfile {
		// Otherwise a pod's token is good for a year after the hour that it is issued for.
		h.api.set("service-account-extend-token-expiration", "false")
	}
	return h.audit()
}

func (h hardening) audit() error {
	if h.options.AuditPolicy == "" {
		// As JSON, so that a new comment restarts nothing.
		policy, err := yaml.YAMLToJSON(profileAuditPolicy)
		if err != nil {
			return fmt.Errorf("cannot read the profile's audit policy: %w", err)
		}
		h.api.audit(string(policy), h.webhook)
	}
	// The CIS benchmark asks for ten.
	h.api.add([]catalog.Flag{{Name: "audit-log-maxbackup", Value: "10"}})
	return nil
}

// flag returns the value that the operator gives one of a pod's flags.
func (h hardening) flag(pod podOptions, name string) (value string, given bool) {
	for _, f := range h.options.Flags[pod.option] {
		if f.Name == name {
			value, given = f.Value, true
		}
	}
	return value, given
}

// hasFlag reports whether the operator gives the pod a flag whose name starts with prefix.
func (h hardening) hasFlag(pod podOptions, prefix string) bool {
	return slices.ContainsFunc(h.options.Flags[pod.option], func(f catalog.Flag) bool { return strings.HasPrefix(f.Name, prefix) })
}
